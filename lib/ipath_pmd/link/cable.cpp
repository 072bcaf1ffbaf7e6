#include "ipath/ipath_pmd/link/cable.hpp"

#include <rte_devargs.h>
#include <rte_ethdev.h>

#include "ipath/core/device_info.hpp"
#include "ipath/ipath_pmd/link/default_guid.hpp"
#include "ipath/ipath_pmd/wire/crc_loop.hpp"

namespace ipath {
namespace {

struct CableHeader {
    // IEEE 802's first local experimental EtherType.
    static constexpr uint16_t ether_type = 0x88b5;

    EthernetDevice::Mac destination{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
    EthernetDevice::Mac source;
    BigEndian<uint16_t> type = ether_type;
};

// Whether a frame has our EtherType, and at least `size` bytes after it.
bool is_ours(Bytes frame, size_t size) {
    return frame.size() >= sizeof(CableHeader) + size &&
           load<BigEndian<uint16_t>>(&frame[offsetof(CableHeader, type)]).get() == CableHeader::ether_type;
}

IPATH_COUNTER_NAMES(CableDrop, other_ether_type, bad_length)

class CableFraming final : public Framing {
public:
    CableFraming(ControlLoop& loop, const EthernetDeviceOptions& options)
        : device_{loop, options}, header_{.source = device_.mac()} {}

    [[nodiscard]] const std::string& device_name() const override { return device_.name(); }
    [[nodiscard]] uint32_t device_mtu() const override { return device_.mtu(); }
    [[nodiscard]] bool has_carrier() const override { return device_.link_up(); }
    [[nodiscard]] Guid default_guid() const override {
        const rte_eth_dev_info info = info_of(device_.port());
        // net_memif makes its address up at each start, but its two ends differ in their arguments.
        const EthernetDevice::Mac mac = device_.mac();
        const std::string mark = info.driver_name == std::string_view{"net_memif"}
                                     ? std::string{rte_dev_devargs(info.device)->args}
                                     : std::string{mac.begin(), mac.end()};
        return guid_named(device_.name() + " with " + mark);
    }

    [[nodiscard]] uint32_t overhead() const override { return max_packet_size - max_payload; }

    Burst wrap(Departures& departures, Burst room) override {
        return with_crcs([&departures, room, header = header_]<class Crcs>(Crcs crcs) {
            return departures.collect<Crcs::copy_width>(room, [&](Bytes packet, auto allocate) {
                const auto due = crcs.compute(packet);
                uint8_t* const to = allocate(sizeof header + packet.size() + crcs_size);
                store(to, header);
                copy_payload<Crcs::copy_width>(to + sizeof header, packet.data(), packet.size());
                put_crcs({to + sizeof header, packet.size() + crcs_size}, due);
            });
        });
    }

    size_t send(Burst frames) override {
        return frames.empty() ? 0 : rte_eth_tx_burst(device_.port(), 0, frames.data(), frames.size());
    }

    size_t receive(Burst room) override {
        return rte_eth_rx_burst(device_.port(), 0, room.data(), room.size());
    }

    size_t unwrap(Burst frames, Arrivals arrivals) override {
        return take_with_crcs(
            frames, [this, arrivals](auto crcs, Burst rest) { return unwrap_train(crcs, rest, arrivals); });
    }

    void report(Tally& tally) const override {
        device_.report(tally);
        drops_.report(tally, "rx_drop_");
    }

private:
    // Takes the first frame and those with the same headers, unless it has to wait. Says how many.
    template <class Crcs>
    size_t unwrap_train(Crcs crcs, Burst frames, const Arrivals& arrivals) {
        const Bytes first = first_segment(frames.front());
        if (!is_ours(first, 0)) [[unlikely]]
            return drops_.add(CableDrop::other_ether_type), 1;
        const uint8_t* start = first.data() + sizeof(CableHeader);
        const uint32_t size = is_ours(first, sizeof(Lrh)) ? packet_size_of(start, UINT32_MAX) : 0;
        if (size == 0 || !is_ours(first, size + crcs_size)) [[unlikely]]
            return drops_.add(CableDrop::bad_length), 1;

        const Bytes transport = transport_of({start, size});
        const auto way = transport.empty() ? Distributor::Way{} : arrivals.distributor.way_for(transport);
        const size_t bth_at = transport.empty() ? 0 : size - transport.size();
        const auto lrh = load<uint64_t>(start);
        const auto bth = load<uint64_t>(start + bth_at);
        for (size_t count = 1;; ++count) {
            const Bytes frame{start, size + crcs_size};
            const Bytes packet = packet_in(frame);
            if (crcs.compute(packet) != crcs_in(frame)) [[unlikely]]
                return arrivals.inspector.reject(frame), count;
            uint8_t* const record = way.reserve(packet.subspan(bth_at), size);
            if (record == nullptr) [[unlikely]]
                return arrivals.distributor.place(packet, arrivals.when_full) ? count : count - 1;
            copy_payload<Crcs::copy_width>(record, start, size);

            if (count == frames.size()) return count;
            const Bytes next = first_segment(frames[count]);
            start = next.data() + sizeof(CableHeader);
            if (!is_ours(next, frame.size()) || load<uint64_t>(start) != lrh ||
                load<uint64_t>(start + bth_at) != bth)
                return count;
        }
    }

    EthernetDevice device_;
    CableHeader header_;
    alignas(cache_line) Counters<CableDrop> drops_;
};

}  // namespace

std::unique_ptr<DeviceLink> open_cable(ControlLoop& loop, const std::string& device) {
    return std::make_unique<DeviceLink>(loop, device, [&loop](const EthernetDeviceOptions& port) {
        return std::make_unique<CableFraming>(loop, port);
    });
}

}  // namespace ipath
