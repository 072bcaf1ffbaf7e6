#include "ipath/core/log.hpp"

#include <array>

#include <rte_log.h>

namespace ipath::log {
namespace {
const int log_type = rte_log_register_type_and_pick_level("pmd.net.ipath", RTE_LOG_INFO);
}

void write(Level level, fmt::string_view format, fmt::format_args arguments) {
    constexpr std::array<uint32_t, 4> dpdk_levels{RTE_LOG_ERR, RTE_LOG_WARNING, RTE_LOG_INFO, RTE_LOG_DEBUG};
    const uint32_t dpdk_level = dpdk_levels.at(static_cast<size_t>(level));
    if (rte_log_can_log(log_type, dpdk_level))
        rte_log(dpdk_level, log_type, "ipath: %s\n", fmt::vformat(format, arguments).c_str());
}

}  // namespace ipath::log
