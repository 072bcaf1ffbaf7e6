#pragma once

#include "ipath/fabric/port_registry.hpp"
#include "ipath/rdmacm/provider.hpp"

namespace rdmacm {

class SoftProvider;
class KernelProvider;

struct DeviceOptions {
    ipath::PortOptions port;
    // A verbs: device has the addresses of its kernel interface; any that are given here must be among them.
    std::vector<ipath::inet::Prefix> addresses;
    std::optional<ipath::Pkey> pkey;

    // Takes "ip", "pkey" or what PortOptions does. A SetupError names the cause and the valid choices.
    void set(std::string_view key, std::string_view value);
    // Refuses options that do not go together. It touches no device.
    void validate() const;
};

// An RDMA CM with everything under it, from links and IP addresses. It belongs to its control loop: hold the
// loop's lock to make it, end it or call it. It outlives its devices and its event channels.
class Stack : ipath::Pinned {
public:
    // A port with IP addresses. When it ends, its ids get DEVICE_REMOVAL.
    class Device : ipath::Pinned {
    public:
        virtual ~Device() = default;

        [[nodiscard]] virtual ipath::Port& port() const = 0;
        // The cause and the remedy, in one line. Empty while addresses can be resolved on it.
        [[nodiscard]] virtual std::string why_down() const = 0;
        [[nodiscard]] bool is_up() const { return why_down().empty(); }
    };

    // With its first device, which comes up by itself. Throws a SetupError.
    Stack(ipath::ControlLoop& loop, const DeviceOptions& options);
    ~Stack();

    // A further device, which wildcard listeners take in. Either all of a stack's are verbs: devices, or none
    // is.
    [[nodiscard]] std::unique_ptr<Device> add(const DeviceOptions& options);

    [[nodiscard]] Provider& provider() const;
    [[nodiscard]] Device& device() const { return *first_; }
    [[nodiscard]] ipath::Port& port() const { return first_->port(); }

private:
    // One or the other.
    std::unique_ptr<SoftProvider> soft_;
    std::unique_ptr<KernelProvider> kernel_;
    std::unique_ptr<Device> first_;
};

}  // namespace rdmacm
