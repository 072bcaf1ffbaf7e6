#pragma once

#include <string>

#include "ipath/core/bytes.hpp"
#include "ipath/core/control_loop.hpp"
#include "ipath/core/error.hpp"
#include "ipath/ipath_pmd/verbs/handle.hpp"

namespace ipath::verbs {

class PoolRegistry;

// An open rdma-core device of any kind (InfiniBand, RoCE or iWARP), with a protection domain. It belongs to
// its control loop, and outlives what is made on it.
class Device : Pinned, public std::enable_shared_from_this<Device> {
public:
    // The users of one loop share a device, so that each pool is pinned once. Throws a SetupError.
    static std::shared_ptr<Device> open(ControlLoop& loop, const std::string& name);
    ~Device();

    [[nodiscard]] ControlLoop& loop() const { return loop_; }
    [[nodiscard]] const std::string& name() const { return name_; }
    [[nodiscard]] ibv_context* context() const { return context_.get(); }
    [[nodiscard]] ibv_pd* domain() const { return domain_.get(); }
    [[nodiscard]] const ibv_device_attr& limits() const { return limits_; }
    [[nodiscard]] PoolRegistry& pools() const { return *pools_; }
    [[nodiscard]] bool removed() const { return !watch_; }

    // Whether ibv_wr_*() and ibv_start_poll() are worth asking for. The provider may still refuse.
    [[nodiscard]] bool may_use_extended_calls() const;
    // Whether an ordinary UD QP honours IBV_SEND_IP_CSUM.
    [[nodiscard]] bool offloads_datagram_checksums() const;

    // Events are acknowledged first, so a handler may destroy what one names; compare its element and never
    // follow it. IBV_EVENT_DEVICE_FATAL comes once, and last.
    Subscription on_event(std::function<void(const ibv_async_event&)> handler) {
        return events_.subscribe(std::move(handler));
    }

    // In domain(), unless another is given.
    [[nodiscard]] Handle<ibv_mr> register_memory(MutableBytes memory, unsigned access,
                                                 ibv_pd* in = nullptr) const;
    // For a call that pins memory and has failed with `code`: it names the memlock limit where that may be
    // why.
    [[nodiscard]] SetupError refusal(int code, const std::string& action) const;

private:
    Device(ControlLoop& loop, std::string name);
    void read_events();

    ControlLoop& loop_;
    std::string name_;
    Handle<ibv_context> context_;
    Handle<ibv_pd> domain_;
    ibv_device_attr limits_{};
    std::unique_ptr<PoolRegistry> pools_;
    Signal<const ibv_async_event&> events_;
    Subscription watch_;
};

// Zeroed DPDK memory that the adapter may read and write.
class RegisteredBuffer {
public:
    RegisteredBuffer(const Device& device, size_t size, int socket);

    [[nodiscard]] uint8_t* data() const { return memory_.get(); }
    [[nodiscard]] uint32_t key() const { return region_->lkey; }

private:
    std::unique_ptr<uint8_t, void (*)(void*)> memory_;
    Handle<ibv_mr> region_;
};

// rdma-core opens its event descriptors blocking, and the control loop must not wait on one.
Subscription watch_without_blocking(ControlLoop& loop, int fd, std::function<void()> ready);

}  // namespace ipath::verbs
