#include "ipath/ipath_pmd/port/verbs.hpp"

#include <fmt/core.h>

#include "ipath/core/error.hpp"
#include "ipath/ipath_pmd/port/connected_channel.hpp"

namespace ipath {
namespace {

SetupError no_transport(const Port& port) {
    return SetupError{port.name() + " carries only datagrams", "use another link", EOPNOTSUPP};
}

}  // namespace

std::unique_ptr<ConnectedChannel> Port::open_connected(const ConnectedOptions&) { throw no_transport(*this); }
std::unique_ptr<ProtectionDomain> Port::open_domain() { throw no_transport(*this); }
std::unique_ptr<VerbsQueue> Port::open_queue() { throw no_transport(*this); }

void ConnectedOptions::validate() const {
    constexpr uint32_t largest_backlog = 4096;
    if (max_message < sizeof(PayloadTag) || max_message > largest_message)
        throw SetupError{fmt::format("messages of up to {} bytes", max_message),
                         fmt::format("use {} to {}", sizeof(PayloadTag), largest_message)};
    if (backlog == 0 || backlog > largest_backlog)
        throw SetupError{fmt::format("a backlog of {} packets", backlog),
                         fmt::format("use 1 to {}", largest_backlog)};
}

ibv_ah_attr to_ah_attr(const AddressVector& path, const PortAttributes& port) {
    ibv_ah_attr attributes{.dlid = raw(path.dlid),
                           .sl = path.sl,
                           .src_path_bits = path.source_path_bits,
                           .static_rate = uint8_t(path.rate),
                           .is_global = uint8_t(path.global.has_value()),
                           .port_num = 1};
    if (const auto& global = path.global) {
        const auto source = std::ranges::find(port.gids, global->sgid);
        attributes.grh = {.dgid = load<ibv_gid>(&global->dgid),
                          .flow_label = global->flow_label,
                          .sgid_index = uint8_t(source == port.gids.end() ? 0 : source - port.gids.begin()),
                          .hop_limit = global->hop_limit,
                          .traffic_class = global->traffic_class};
    }
    return attributes;
}

}  // namespace ipath
