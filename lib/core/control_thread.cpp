#include "ipath/core/control_thread.hpp"

#include <array>
#include <optional>

#include <rte_cycles.h>
#include <rte_lcore.h>
#include <rte_service.h>
#include <rte_service_component.h>

#include "ipath/core/dpdk.hpp"
#include "ipath/core/dpdk_versions.hpp"
#include "ipath/core/error.hpp"

namespace ipath {
namespace {

Subscription run_in_thread(ControlLoop& loop) {
    return Subscription{[&loop, join = start_control_thread("ipath-control", [&loop] { loop.run(); })] {
        loop.stop();
        join();
    }};
}

Subscription run_as_service(ControlLoop& loop, uint32_t lcore) {
    rte_service_spec spec{.callback_userdata = &loop, .socket_id = SOCKET_ID_ANY};
    unique_name("ipath_control").copy(spec.name, sizeof spec.name - 1);
    spec.callback = [](void* argument) {
        // It may sleep only while it has the core to itself.
        const bool alone = rte_service_lcore_count_services(rte_lcore_id()) == 1;
        static_cast<ControlLoop*>(argument)->turn(alone ? ControlLoop::poll_interval : Duration{});
        return 0;
    };
    uint32_t service = 0;
    if (const int result = rte_service_component_register(&spec, &service); result != 0)
        throw SetupError::from_errno(-result, "register the control service");
    rte_service_component_runstate_set(service, 1);
    rte_service_runstate_set(service, 1);
    rte_service_map_lcore_set(service, lcore, 1);
    rte_service_lcore_start(lcore);
    return Subscription{[service, lcore] {
        rte_service_runstate_set(service, 0);
        // EAL's clean-up stops service cores before it closes devices, and leaves them marked active.
        while (rte_service_lcore_may_be_active(lcore) == 1 && rte_service_may_be_active(service) == 1)
            rte_delay_us_sleep(100);
        rte_service_map_lcore_set(service, lcore, 0);
        rte_service_component_unregister(service);
    }};
}

struct RunningLoop {
    ControlLoop loop;
    Subscription runner;
};

}  // namespace

std::shared_ptr<ControlLoop> background_control_loop() {
    static std::mutex mutex;
    static std::weak_ptr<ControlLoop> current;
    const std::scoped_lock lock{mutex};
    if (auto loop = current.lock()) return loop;

    auto running = std::make_shared<RunningLoop>();
    std::array<uint32_t, RTE_MAX_LCORE> service_cores{};
    running->runner = rte_service_lcore_list(service_cores.data(), service_cores.size()) > 0
                          ? run_as_service(running->loop, service_cores[0])
                          : run_in_thread(running->loop);
    std::shared_ptr<ControlLoop> loop{running, &running->loop};
    current = loop;
    return loop;
}

}  // namespace ipath
