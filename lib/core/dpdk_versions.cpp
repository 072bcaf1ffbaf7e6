#include "ipath/core/dpdk_versions.hpp"

#include <memory>

#include <pthread.h>
#include <rte_lcore.h>
#include <rte_telemetry.h>
#include <rte_thread.h>
#include <rte_version.h>

#include "ipath/core/error.hpp"

namespace ipath {
namespace {

// The result type is the one that this DPDK's threads have.
template <class Result>
Result call(void* body) {
    (*static_cast<std::function<void()>*>(body))();
    return {};
}

#if RTE_VERSION >= RTE_VERSION_NUM(23, 11, 0, 0)
constexpr std::string_view member_key = "member";
constexpr auto add_to_dictionary = rte_tel_data_add_dict_uint;

int create_thread(pthread_t& thread, const char* name, std::function<void()>* body) {
    rte_thread_t created{};
    const int result = rte_thread_create_control(&created, name, call<uint32_t>, body);
    thread = created.opaque_id;
    return result;
}
#else
constexpr std::string_view member_key = "slave";
constexpr auto add_to_dictionary = rte_tel_data_add_dict_u64;

int create_thread(pthread_t& thread, const char* name, std::function<void()>* body) {
    return rte_ctrl_thread_create(&thread, name, nullptr, call<void*>, body);
}
#endif

}  // namespace

const std::string_view bond_member_key = member_key;

std::function<void()> start_control_thread(const char* name, std::function<void()> body) {
    auto kept = std::make_shared<std::function<void()>>(std::move(body));
    pthread_t thread{};
    if (const int result = create_thread(thread, name, kept.get()); result != 0)
        throw SetupError::from_errno(-result, "start the control thread");
    return [thread, kept] { pthread_join(thread, nullptr); };
}

int add_counter(rte_tel_data* dictionary, const char* name, uint64_t value) {
    return add_to_dictionary(dictionary, name, value);
}

}  // namespace ipath
