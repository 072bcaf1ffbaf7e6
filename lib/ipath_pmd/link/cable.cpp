#include "ipath/ipath_pmd/link/cable.hpp"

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
    explicit CableFraming(const EthernetDevice& device) : header_{.source = device.mac()} {}

    [[nodiscard]] bool has_ib_crcs() const override { return true; }
    [[nodiscard]] uint32_t overhead() const override { return max_packet_size - max_payload; }

    Burst wrap(Burst packets) override {
        for (rte_mbuf* packet : packets) store(rte_pktmbuf_prepend(packet, sizeof header_), header_);
        return packets;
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

    void report(Tally& tally) const override { tally["rx_drop_other_ether_type"] += others_.get(); }

private:
    CableHeader header_;
    Counter others_;
};

}  // namespace

std::unique_ptr<DeviceLink> open_cable(ControlLoop& loop, const std::string& device) {
    return std::make_unique<DeviceLink>(
        loop, device, [](const EthernetDevice& port) { return std::make_unique<CableFraming>(port); });
}

}  // namespace ipath
