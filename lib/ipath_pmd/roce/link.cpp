#include "ipath/ipath_pmd/roce/link.hpp"

#include <algorithm>

#include <rte_ether.h>

#include "ipath/inet/ethernet_interface.hpp"
#include "ipath/ipath_pmd/link/default_guid.hpp"
#include "ipath/ipath_pmd/roce/packet.hpp"

namespace ipath::roce {
namespace {

using inet::IpAddress;

IPATH_COUNTER_NAMES(ReceiveCounter, rx_drop_wrong_address, rx_drop_untagged, rx_congestion_marks,
                    rx_congestion_notifications)
IPATH_COUNTER_NAMES(SendDrop, no_gid, no_route, wrong_family)

static_assert(headroom <= RTE_PKTMBUF_HEADROOM);

EthernetDeviceOptions with_mtu(EthernetDeviceOptions device, const std::optional<uint16_t>& mtu) {
    device.mtu = mtu.value_or(RTE_ETHER_MTU);
    device.settle_for_less = !mtu;
    return device;
}

// Makes `bytes`, which lie in its buffer, the whole of an mbuf.
void set_bytes(rte_mbuf* packet, Bytes bytes) {
    packet->data_off = uint16_t(bytes.data() - static_cast<const uint8_t*>(packet->buf_addr));
    packet->pkt_len = packet->data_len = uint16_t(bytes.size());
}

// The front of `packets`, with those that `convert` accepts. The others are freed.
template <class Convert>
Burst keep(Burst packets, Convert convert) {
    size_t kept = 0;
    for (rte_mbuf* packet : packets) {
        if (convert(packet)) [[likely]]
            packets[kept++] = packet;
        else
            rte_pktmbuf_free(packet);
    }
    return packets.first(kept);
}

class EthernetHost final : public Host {
public:
    EthernetHost(ControlLoop& loop, const EthernetDeviceOptions& device, const Options& options)
        : options_{options},
          name_{device.device.substr(0, device.device.find(','))},
          untagged_{inet::make_ethernet_interface(loop, {.device = with_mtu(device, options.mtu)})},
          tagged_{options.vlan ? inet::make_vlan_interface(*untagged_, {.vlan = *options.vlan}) : nullptr},
          interface_{tagged_ ? *tagged_ : *untagged_},
          rx_{interface_.rx_queue(0)},
          tx_{interface_.tx_queue(0)} {
        interface_.set_addresses(options.addresses);
        for (const inet::Prefix& own : options.addresses) gids_.push_back(gid_of(own.address));
        if (const Gid link_local = gid_of(interface_.link_local_address()); !owns(link_local))
            gids_.push_back(link_local);
        for (const IpAddress& gateway : options.gateways)
            gateways_.at(raw(gateway.family())) = {gateway, interface_.neighbor(gateway)};
    }

    [[nodiscard]] const Options& options() const override { return options_; }
    [[nodiscard]] inet::Interface& interface() const override { return interface_; }

    [[nodiscard]] std::optional<IpAddress> next_hop(const IpAddress& destination) const override {
        if (destination.is_multicast()) return destination;
        if (!is_host_address(destination)) return std::nullopt;
        for (const inet::Prefix& own : options_.addresses)
            if (own.contains(destination))
                return directed_broadcast(own) == destination ? std::nullopt : std::optional{destination};
        return destination.is_link_local() ? destination : gateways_[raw(destination.family())].address;
    }

    [[nodiscard]] const std::string& device_name() const override { return name_; }
    [[nodiscard]] uint32_t device_mtu() const override { return interface_.mtu(); }
    [[nodiscard]] bool has_carrier() const override { return interface_.is_up(); }
    [[nodiscard]] Guid default_guid() const override {
        return guid_named(name_ + " at " + to_string(options_.addresses.front().address));
    }
    [[nodiscard]] std::vector<Gid> roce_gids() const override { return gids_; }

    [[nodiscard]] bool has_ib_crcs() const override { return false; }
    [[nodiscard]] uint32_t overhead() const override {
        return sizeof(inet::Ipv6Header) + sizeof(UdpHeader) + sizeof(Bth) + sizeof(Reth) + sizeof(Immediate) +
               icrc_size;
    }

    Burst wrap(Burst packets) override {
        return keep(packets, [this](rte_mbuf* packet) { return wrap_one(packet); });
    }

    size_t send(Burst frames) override {
        if (options_.gateways.empty()) return tx_.send(frames, nullptr);
        std::array<const inet::Adjacency*, max_burst> next_hops;
        for (size_t i = 0; i < frames.size(); ++i)
            next_hops[i] = route_to(inet::destination_of(frames[i])).gateway;
        return tx_.send(frames, next_hops.data());
    }

    size_t receive(Burst room) override {
        if (tagged_) {  // The untagged queue sets the VLAN's frames aside.
            const size_t others = untagged_->rx_queue(0).receive(room);
            received_.add(ReceiveCounter::rx_drop_untagged, others);
            rte_pktmbuf_free_bulk(room.data(), others);
        }
        return rx_.receive(room);
    }

    Burst unwrap(Burst frames) override {
        return keep(frames, [this](rte_mbuf* frame) { return unwrap_one(frame); });
    }

    void report(Tally& tally) const override {
        untagged_->report(tally);
        if (tagged_) tagged_->report(tally);
        faults_.report(tally, "rx_drop_");
        received_.report(tally);
        send_drops_.report(tally, "tx_drop_");
    }

private:
    struct Gateway {
        std::optional<IpAddress> address;
        inet::NeighborHandle neighbor;
    };
    struct Route {
        IpAddress destination{};
        bool exists = false;
        const inet::Adjacency* gateway = nullptr;
    };

    [[nodiscard]] bool owns(const Gid& gid) const { return std::ranges::find(gids_, gid) != gids_.end(); }

    // A QP's packets come in runs, so the last answer is kept.
    const Route& route_to(const IpAddress& destination) {
        if (destination == last_route_.destination) [[likely]]
            return last_route_;
        const auto hop = next_hop(destination);
        const Gateway& gateway = gateways_[raw(destination.family())];
        return last_route_ = {destination, hop.has_value(),
                              hop == gateway.address ? gateway.neighbor.get() : nullptr};
    }

    bool wrap_one(rte_mbuf* packet) {
        const auto drop = [this](SendDrop reason) { return send_drops_.add(reason), false; };
        const MutableBytes frame = first_segment(packet);
        if (load<Lrh>(frame.data()).next() != NextHeader::grh) return drop(SendDrop::no_gid);
        const auto grh = load<Grh>(&frame[sizeof(Lrh)]);
        const IpAddress destination = address_of(grh.dgid);
        if (destination.family() != address_of(grh.sgid).family()) return drop(SendDrop::wrong_family);
        if (!route_to(destination).exists) return drop(SendDrop::no_route);
        set_bytes(packet, to_ip(frame, options_.traffic_class));
        return true;
    }

    bool unwrap_one(rte_mbuf* packet) {
        if (packet->data_off < headroom || rte_pktmbuf_tailroom(packet) < tailroom) [[unlikely]]
            return faults_.add(Fault::bad_length), false;
        const auto frame = from_ip(first_segment(packet));
        if (!frame) [[unlikely]]
            return faults_.add(frame.error()), false;

        const auto grh = load<Grh>(frame->data() + sizeof(Lrh));
        const auto bth = load<Bth>(frame->data() + sizeof(Lrh) + sizeof grh);
        const bool is_for_us =
            bth.dest_qp.get() == Qpn::multicast ? address_of(grh.dgid).is_multicast() : owns(grh.dgid);
        if (!is_for_us || owns(grh.sgid) || !is_host_address(address_of(grh.sgid))) [[unlikely]]
            return received_.add(ReceiveCounter::rx_drop_wrong_address), false;
        if (bth.opcode == cnp_opcode) [[unlikely]]
            return received_.add(ReceiveCounter::rx_congestion_notifications), false;
        if ((grh.traffic_class() & ecn_bits) == ecn_bits) [[unlikely]]
            received_.add(ReceiveCounter::rx_congestion_marks);
        set_bytes(packet, *frame);
        return true;
    }

    Options options_;
    std::string name_;
    std::unique_ptr<inet::Interface> untagged_;
    std::unique_ptr<inet::Interface> tagged_;
    inet::Interface& interface_;
    inet::RxQueue& rx_;
    inet::TxQueue& tx_;
    std::vector<Gid> gids_;
    std::array<Gateway, 2> gateways_;  // By family.

    alignas(cache_line) Counters<Fault> faults_;
    Counters<ReceiveCounter> received_;

    alignas(cache_line) Route last_route_;
    Counters<SendDrop> send_drops_;
};

}  // namespace

std::unique_ptr<DeviceLink> open_link(ControlLoop& loop, const std::string& device, const Options& options) {
    return std::make_unique<DeviceLink>(loop, device, [&](const EthernetDeviceOptions& port) {
        return std::make_unique<EthernetHost>(loop, port, options);
    });
}

}  // namespace ipath::roce
