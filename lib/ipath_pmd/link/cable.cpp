#include "ipath/ipath_pmd/link/cable.hpp"

#include <rte_devargs.h>
#include <rte_ethdev.h>

#include "ipath/ipath_pmd/link/default_guid.hpp"

namespace ipath {
namespace {

struct CableHeader {
    // IEEE 802's first local experimental EtherType.
    static constexpr uint16_t ether_type = 0x88b5;

    EthernetDevice::Mac destination{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
    EthernetDevice::Mac source;
    BigEndian<uint16_t> type = ether_type;
};

class CableFraming final : public Framing {
public:
    explicit CableFraming(const EthernetDeviceOptions& options)
        : device_{options}, header_{.source = device_.mac()} {}

    [[nodiscard]] const std::string& device_name() const override { return device_.name(); }
    [[nodiscard]] uint32_t device_mtu() const override { return device_.mtu(); }
    [[nodiscard]] bool has_carrier() const override { return device_.link_up(); }
    [[nodiscard]] Guid default_guid() const override {
        rte_eth_dev_info info{};
        rte_eth_dev_info_get(device_.port(), &info);
        // net_memif makes its address up at each start, but its two ends differ in their arguments.
        const EthernetDevice::Mac mac = device_.mac();
        const std::string mark = info.driver_name == std::string_view{"net_memif"}
                                     ? std::string{rte_dev_devargs(info.device)->args}
                                     : std::string{mac.begin(), mac.end()};
        return guid_named(device_.name() + " with " + mark);
    }

    [[nodiscard]] bool has_ib_crcs() const override { return true; }
    [[nodiscard]] uint32_t overhead() const override { return max_packet_size - max_payload; }

    Burst wrap(Burst packets) override {
        for (rte_mbuf* packet : packets) store(rte_pktmbuf_prepend(packet, sizeof header_), header_);
        return packets;
    }

    size_t send(Burst frames) override {
        return frames.empty() ? 0 : rte_eth_tx_burst(device_.port(), 0, frames.data(), frames.size());
    }

    size_t receive(Burst room) override {
        return rte_eth_rx_burst(device_.port(), 0, room.data(), room.size());
    }

    Burst unwrap(Burst frames) override {
        size_t kept = 0;
        for (rte_mbuf* frame : frames) {
            const auto* header = view_as<CableHeader>(first_segment(frame));
            if (header != nullptr && header->type.get() == CableHeader::ether_type) [[likely]] {
                rte_pktmbuf_adj(frame, sizeof *header);
                frames[kept++] = frame;
            } else {
                others_.add();
                rte_pktmbuf_free(frame);
            }
        }
        return frames.first(kept);
    }

    void report(Tally& tally) const override {
        device_.report(tally);
        tally["rx_drop_other_ether_type"] += others_.get();
    }

private:
    EthernetDevice device_;
    CableHeader header_;
    Counter others_;
};

}  // namespace

std::unique_ptr<DeviceLink> open_cable(ControlLoop& loop, const std::string& device) {
    return std::make_unique<DeviceLink>(
        loop, device, [](const EthernetDeviceOptions& port) { return std::make_unique<CableFraming>(port); });
}

}  // namespace ipath
