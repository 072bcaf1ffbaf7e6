#include "ipath/stack/stack.hpp"

#include "ipath/core/error.hpp"
#include "ipath/ipoib/interface.hpp"
#include "ipath/rdmacm/kernel_provider.hpp"
#include "ipath/rdmacm/roce_network.hpp"
#include "ipath/rdmacm/soft_provider.hpp"

namespace rdmacm {
namespace {

using namespace ipath;  // NOLINT(google-build-using-namespace)
using LinkKind = PortOptions::LinkKind;

// A software port, with an IPoIB interface that is there for ARP and ND alone.
class IpoibDevice final : public Stack::Device {
public:
    IpoibDevice(SoftProvider& provider, const DeviceOptions& options)
        : interface_{ipoib::Interface::open(options.port.link(), open_port(provider.loop(), options.port),
                                            {.pkey = options.pkey}, {{pool_.get()}, {SOCKET_ID_ANY}})},
          drain_{provider.loop().poll([this] { return discard_ip_packets(); })} {
        interface_->set_addresses(options.addresses);
        added_ = provider.add(interface_->cm_network());
    }

    [[nodiscard]] Port& port() const override { return interface_->port(); }
    [[nodiscard]] std::string why_down() const override { return interface_->why_down(); }

private:
    static constexpr unsigned mbufs = 255;

    // A full ring would hold up its sender, which may be a switch.
    bool discard_ip_packets() {
        std::array<rte_mbuf*, max_burst> packets;
        const size_t count = interface_->rx_queue(0).receive(packets);
        rte_pktmbuf_free_bulk(packets.data(), count);
        return count > 0;
    }

    Owned<rte_mempool> pool_ = make_pool("rdma_cm", mbufs, mtu_bytes(IBV_MTU_4096), SOCKET_ID_ANY);
    std::unique_ptr<ipoib::Interface> interface_;
    Subscription drain_;
    Subscription added_;
};

PortOptions port_options(const DeviceOptions& options) {
    PortOptions port = options.port;
    if (port.kind == LinkKind::roce) port.roce.addresses = options.addresses;
    return port;
}

class RoceDevice final : public Stack::Device {
public:
    RoceDevice(SoftProvider& provider, const DeviceOptions& options)
        : port_{open_port(provider.loop(), port_options(options))},
          enabled_{port_->enable()},
          added_{provider.add(make_roce_network(port_))} {}

    [[nodiscard]] Port& port() const override { return *port_; }
    [[nodiscard]] std::string why_down() const override { return port_->why_down(); }

private:
    std::shared_ptr<Port> port_;
    Subscription enabled_;
    Subscription added_;
};

class KernelDevice final : public Stack::Device {
public:
    KernelDevice(KernelProvider& provider, const DeviceOptions& options)
        : port_{open_port(provider.loop(), options.port)}, added_{provider.add(port_)} {
        for (const inet::Prefix& own : options.addresses) {
            const auto trial = provider.create_id(RDMA_PS_TCP);
            try {
                trial->bind_addr({own.address});
            } catch (const SetupError&) {  // NOLINT(bugprone-empty-catch): the remedy is the same for all.
            }
            if (trial->binding().port != port_)
                throw SetupError{
                    to_string(own.address) + " is not an address of " + port_->name(),
                    "give it to the port's kernel interface with `ip address add`, or leave it out",
                    EADDRNOTAVAIL};
        }
    }

    [[nodiscard]] Port& port() const override { return *port_; }
    [[nodiscard]] std::string why_down() const override { return port_->why_down(); }

private:
    std::shared_ptr<Port> port_;
    Subscription added_;
};

}  // namespace

void DeviceOptions::set(std::string_view key, std::string_view value) {
    if (key == "ip") {
        addresses.push_back(inet::Prefix::parse(value));
    } else if (key == "pkey") {
        ipoib::Options interface;
        interface.set(key, value);
        pkey = interface.pkey;
    } else {
        port.set(key, value);
    }
}

void DeviceOptions::validate() const {
    port_options(*this).validate();
    if (port.kind == LinkKind::roce && pkey)
        throw SetupError{"RoCE has no partitions", "leave pkey out, and use a VLAN"};
    if (port.kind == LinkKind::verbs && pkey)
        throw SetupError{"the kernel chooses a verbs: device's partition by its IP address",
                         "leave pkey out"};
    if (port.kind != LinkKind::verbs && addresses.empty())
        throw SetupError{port.link() + " has no IP address", "give it one, such as 198.18.0.1/24"};
}

Stack::Stack(ControlLoop& loop, const DeviceOptions& options) {
    if (options.port.kind == LinkKind::verbs) {
        // A missing adapter is the likelier cause of a missing CM, so it is the first to be reported.
        const auto port = open_port(loop, options.port);
        kernel_ = KernelProvider::create(loop);
        first_ = add(options);
    } else {
        soft_ = SoftProvider::create(loop);
        first_ = add(options);
    }
}

Stack::~Stack() = default;

Provider& Stack::provider() const { return soft_ ? static_cast<Provider&>(*soft_) : *kernel_; }

std::unique_ptr<Stack::Device> Stack::add(const DeviceOptions& options) {
    options.validate();
    if ((options.port.kind == LinkKind::verbs) != (kernel_ != nullptr))
        throw SetupError{"the kernel's RDMA CM and ours cannot share ids",
                         "make another stack for " + options.port.link()};
    if (kernel_) return std::make_unique<KernelDevice>(*kernel_, options);
    if (options.port.kind == LinkKind::roce) return std::make_unique<RoceDevice>(*soft_, options);

    // The default GUID then follows the address, whichever program on the link starts first.
    DeviceOptions named = options;
    if (named.port.identity.empty()) named.port.identity = to_string(options.addresses.front().address);
    return std::make_unique<IpoibDevice>(*soft_, named);
}

}  // namespace rdmacm
