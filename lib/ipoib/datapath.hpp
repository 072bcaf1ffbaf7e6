#pragma once

#include "ipath/ipoib/engine.hpp"

// What the queues of the native API and of net_ipoib have in common. Control makes and ends these, and their
// other calls are made inside a Pass or a Claim of their gate.
namespace ipoib {

// One queue's packets and bytes.
struct Traffic {
    void add(uint64_t more_packets, uint64_t more_bytes) {
        packets.add(more_packets);
        bytes.add(more_bytes);
    }
    // Adds DIRECTION_packets and DIRECTION_bytes.
    void report(Tally& tally, const std::string& direction) const {
        tally[direction + "_packets"] += packets.get();
        tally[direction + "_bytes"] += bytes.get();
    }

    Counter packets;
    Counter bytes;
};

// The usual case, in one comparison.
inline bool is_ipv4_unicast(const Arrival& arrival) {
    constexpr auto word = [](std::array<uint8_t, sizeof(Arrival)> bytes) {
        return std::bit_cast<uint64_t>(bytes);
    };
    static_assert(offsetof(Arrival, tag) == 0 && offsetof(Arrival, multicast) == 6);
    return (load<uint64_t>(&arrival) & word({0xff, 0xff, 0, 0, 0, 0, 0xff})) == word({0x08, 0x00});
}

// Of a whole IP header, whatever its version field says.
inline IpAddress destination_of(EtherType type, const uint8_t* header) {
    return type == EtherType::ipv4 ? IpAddress::from_v4(header + offsetof(inet::Ipv4Header, destination))
                                   : IpAddress::from_v6(header + offsetof(inet::Ipv6Header, destination));
}

IPATH_COUNTER_NAMES(ReceiveDrop, unsupported_protocol, runt, over_mtu, control_ring_full)

class Receiver : Pinned {
public:
    Receiver(Engine& engine, size_t queue);

    [[nodiscard]] Gate& gate() const { return gate_; }

    // Fills `room` with packets that have been finished by usual(packet, arrival) or, where that says false
    // and leaves the packet alone, by other(packet, arrival), which says false if it has dropped or punted
    // it.
    template <class Usual, class Other>
    [[gnu::always_inline]] size_t receive(Burst room, Usual usual, Other other) {
        std::array<Arrival, max_burst> arrivals;
        rte_mbuf** kept = room.data();
        uint64_t bytes = 0;
        for (size_t left = room.size(), count = max_burst; left > 0 && count == max_burst; left -= count) {
            rte_mbuf** const packets = kept;
            count = channel_.load(std::memory_order_acquire)
                        ->receive({packets, std::min(left, max_burst)}, arrivals.data());
            // This loop makes no call and moves no packet, so all that it needs stays in registers.
            size_t done = 0;
            for (; done < count; ++done) {
                const uint32_t size = packets[done]->pkt_len;
                if (!usual(packets[done], arrivals[done])) [[unlikely]]
                    break;
                bytes += size;
            }
            for (kept += done; done < count; ++done) {
                rte_mbuf* packet = packets[done];
                if (!usual(packet, arrivals[done]) && !other(packet, arrivals[done])) continue;
                bytes += packet->pkt_len;
                *kept++ = packet;
            }
        }
        const size_t count = kept - room.data();
        if (count > 0) traffic_.add(count, bytes);
        return count;
    }

    // Whether the packet is IP, long enough for its header, and not ND. If not, it has been taken care of.
    bool screen(rte_mbuf* packet, const Arrival& arrival);
    // These say false, for `other` to return.
    [[gnu::cold]] bool drop(rte_mbuf* packet, ReceiveDrop reason);
    [[gnu::cold]] bool punt(rte_mbuf* packet, const Arrival& arrival);

    [[nodiscard]] Traffic& traffic() { return traffic_; }
    [[nodiscard]] const Traffic& traffic() const { return traffic_; }
    // From any lcore.
    void report(Tally& tally) const;

private:
    Gate& gate_;
    const std::atomic<DatagramReceiver*>& channel_;
    const uint16_t frame_header_;
    Traffic traffic_;
    Counters<ReceiveDrop> drops_;
    inet::PuntQueue to_control_;
};

IPATH_COUNTER_NAMES(SendDrop, unsupported_protocol, runt, over_mtu, unknown_alias, no_route,
                    control_ring_full, cannot_segment, segments_discarded)

// The stager and flush() of an inet::TransmitLink.
class Transmitter : Pinned {
public:
    Transmitter(Engine& engine, size_t queue);

    [[nodiscard]] Gate& gate() const { return gate_; }
    [[nodiscard]] bool is_up() const { return link_.up.load(std::memory_order_relaxed); }
    [[nodiscard]] uint32_t mtu() const { return link_.mtu.load(std::memory_order_relaxed); }
    [[nodiscard]] uint32_t max_size() const { return mtu() + frame_header_; }

    [[nodiscard]] uint32_t datagram_mtu() const { return link_.datagram_mtu.load(std::memory_order_relaxed); }
    // The most that it could be, for an adjacency that is null or unresolved.
    [[nodiscard]] uint32_t mtu_towards(const inet::Adjacency* adjacency) const;

    // `TypeOf{}(packet)` is a packet's EtherType.
    template <class TypeOf>
    class Stager : Pinned {
    public:
        explicit Stager(Transmitter& link) : link_{link}, most_{link.max_size()} {}
        ~Stager() { link_.staged_bytes_ += bytes_; }

        // False if the packet is too long.
        bool operator()(size_t slot, const rte_mbuf* packet, inet::Target target) {
            const uint32_t size = packet->pkt_len;
            if (size > most_) [[unlikely]]
                return false;
            link_.departures_[slot] = {Route::of(target).datagram.load(std::memory_order_acquire),
                                       tag_of(TypeOf{}(packet))};
            bytes_ += size;
            return true;
        }

        // Stages the packets after `slot` as that one was, for as long as they fit and `alike` holds of them.
        // Returns the next slot.
        template <class Alike>
        [[gnu::always_inline]] size_t stage_alike(Burst packets, size_t slot, Alike alike) {
            const Departure departure = link_.departures_[slot];
            for (++slot; slot < packets.size(); ++slot) {
                const rte_mbuf* packet = packets[slot];
                const uint32_t size = packet->pkt_len;
                if (size > most_ || !alike(packet)) [[unlikely]]
                    break;
                link_.departures_[slot] = departure;
                bytes_ += size;
            }
            return slot;
        }

    private:
        Transmitter& link_;
        const uint32_t most_;
        uint64_t bytes_ = 0;
    };

    size_t flush(Burst packets) {
        const size_t sent = channel_.load(std::memory_order_acquire)->send(packets, departures_.data());
        uint64_t bytes = std::exchange(staged_bytes_, 0);
        for (const rte_mbuf* left : packets.subspan(sent)) bytes -= left->pkt_len;
        traffic_.add(sent, bytes);
        return sent;
    }

    // Says true, as the packet has been taken.
    [[gnu::cold]] bool drop(rte_mbuf* packet, SendDrop reason);
    void count(SendDrop reason, uint64_t packets = 1) { drops_.add(reason, packets); }

    [[nodiscard]] Traffic& traffic() { return traffic_; }
    [[nodiscard]] const Traffic& traffic() const { return traffic_; }
    // From any lcore.
    void report(Tally& tally) const;

private:
    Gate& gate_;
    const std::atomic<DatagramSender*>& channel_;
    const Engine::Published& link_;
    const uint32_t frame_header_;
    uint64_t staged_bytes_ = 0;
    Traffic traffic_;
    std::array<Departure, max_burst> departures_{};
    Counters<SendDrop> drops_;
};

// A copy of a packet from `start` on, for control.
std::vector<uint8_t> copy_of(const rte_mbuf* packet, size_t start = 0);

}  // namespace ipoib
