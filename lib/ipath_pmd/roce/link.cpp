#include "ipath/ipath_pmd/roce/link.hpp"

#include <algorithm>

#include <rte_ether.h>

#include "ipath/core/device_name.hpp"
#include "ipath/inet/ethernet_interface.hpp"
#include "ipath/ipath_pmd/link/default_guid.hpp"
#include "ipath/ipath_pmd/roce/packet.hpp"
#include "ipath/ipath_pmd/wire/crc_loop.hpp"

namespace ipath::roce {
namespace {

using inet::IpAddress;

IPATH_COUNTER_NAMES(ReceiveCounter, rx_drop_wrong_address, rx_drop_untagged, rx_congestion_marks,
                    rx_congestion_notifications)
IPATH_COUNTER_NAMES(SendDrop, no_gid, no_route, wrong_family)

EthernetDeviceOptions with_mtu(EthernetDeviceOptions device, const std::optional<uint16_t>& mtu) {
    device.mtu = mtu.value_or(RTE_ETHER_MTU);
    device.settle_for_less = !mtu;
    return device;
}

class EthernetHost final : public Host {
public:
    EthernetHost(ControlLoop& loop, const EthernetDeviceOptions& device, const Options& options)
        : options_{options},
          name_{ipath::device_name(device.device)},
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

    [[nodiscard]] uint32_t overhead() const override {
        return sizeof(inet::Ipv6Header) + sizeof(UdpHeader) + sizeof(Bth) + sizeof(Reth) + sizeof(Immediate) +
               icrc_size;
    }

    Burst wrap(Departures& departures, Burst room) override {
        return with_crcs([this, &departures, room]<class Crcs>(Crcs crcs) {
            return departures.collect<Crcs::copy_width>(room, [&](Bytes packet, auto allocate) {
                if (outbound_.fits(packet) || learn_outbound(packet)) [[likely]]
                    outbound_.write(crcs, allocate(outbound_.size()), packet);
            });
        });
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

    size_t unwrap(Burst frames, Arrivals arrivals) override {
        return take_with_crcs(
            frames, [this, arrivals](auto crcs, Burst rest) { return unwrap_train(crcs, rest, arrivals); });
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

    // These two translate a packet's headers, or count it as dropped and return false.

    [[gnu::noinline]] bool learn_outbound(Bytes packet) {
        const auto drop = [this](SendDrop reason) { return send_drops_.add(reason), false; };
        if (transport_of(packet).data() != packet.data() + sizeof(IbHeaders)) return drop(SendDrop::no_gid);
        const auto grh = load<Grh>(&packet[sizeof(Lrh)]);
        const IpAddress destination = address_of(grh.dgid);
        if (destination.family() != address_of(grh.sgid).family()) return drop(SendDrop::wrong_family);
        if (!route_to(destination).exists) return drop(SendDrop::no_route);
        outbound_ = {packet, options_.traffic_class};
        return true;
    }

    [[gnu::noinline]] bool learn_inbound(Bytes packet) {
        const auto inbound = Inbound::of(packet);
        if (!inbound) return faults_.add(inbound.error()), false;
        const Grh& grh = inbound->grh();
        if (grh.sgid != inbound_.grh().sgid || grh.dgid != inbound_.grh().dgid) {
            const bool is_from_host = !owns(grh.sgid) && is_host_address(address_of(grh.sgid));
            admits_unicast_ = is_from_host && owns(grh.dgid);
            admits_multicast_ = is_from_host && address_of(grh.dgid).is_multicast();
        }
        is_congested_ = (grh.traffic_class() & ecn_bits) == ecn_bits;
        inbound_ = *inbound;
        return true;
    }

    [[nodiscard]] bool admits(Bytes transport) const {
        return destination_in(transport) == Qpn::multicast ? admits_multicast_ : admits_unicast_;
    }

    // Takes the first packet and those with the same headers, unless it has to wait. Says how many.
    template <class Crcs>
    size_t unwrap_train(Crcs crcs, Burst packets, const Arrivals& arrivals) {
        Bytes packet = first_segment(packets.front());
        if (!inbound_.fits(packet) && !learn_inbound(packet)) [[unlikely]]
            return 1;
        // A copy, which stores through byte pointers cannot be taken to change.
        const Inbound inbound = inbound_;
        Bytes transport = inbound.transport_in(packet);
        const bool is_usual = admits(transport) && Opcode{transport[0]} != cnp_opcode && !is_congested_;
        const auto way = is_usual ? arrivals.distributor.way_for(transport) : Distributor::Way{};
        const auto bth = load<uint64_t>(transport.data());
        for (size_t count = 1;; ++count) {
            if (!inbound.is_intact(crcs, transport)) [[unlikely]]
                return faults_.add(Fault::bad_icrc), count;
            uint8_t* const record = way.reserve(transport, inbound.size());
            if (record == nullptr) [[unlikely]]
                return place(transport, arrivals.distributor, arrivals.when_full) ? count : count - 1;
            inbound.write<Crcs::copy_width>(record, transport);

            if (count == packets.size() || !inbound.fits(packet = first_segment(packets[count])))
                return count;
            transport = inbound.transport_in(packet);
            if (load<uint64_t>(transport.data()) != bth) return count;
        }
    }

    // For an intact packet that fits inbound_. False if it has to wait.
    [[gnu::noinline]] bool place(Bytes transport, Distributor& distributor, Distributor::WhenFull when_full) {
        if (!admits(transport)) return received_.add(ReceiveCounter::rx_drop_wrong_address), true;
        if (Opcode{transport[0]} == cnp_opcode)
            return received_.add(ReceiveCounter::rx_congestion_notifications), true;
        std::array<uint8_t, max_packet_size> packet;
        inbound_.write(packet.data(), transport);
        if (!distributor.place({packet.data(), inbound_.size()}, when_full)) return false;
        if (is_congested_) received_.add(ReceiveCounter::rx_congestion_marks);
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

    alignas(cache_line) Inbound inbound_;
    bool admits_unicast_ = false;  // These three are of inbound_.
    bool admits_multicast_ = false;
    bool is_congested_ = false;
    Counters<Fault> faults_;
    Counters<ReceiveCounter> received_;

    alignas(cache_line) Outbound outbound_;
    Route last_route_;
    Counters<SendDrop> send_drops_;
};

}  // namespace

std::unique_ptr<DeviceLink> open_link(ControlLoop& loop, const std::string& device, const Options& options) {
    return std::make_unique<DeviceLink>(loop, device, [&](const EthernetDeviceOptions& port) {
        return std::make_unique<EthernetHost>(loop, port, options);
    });
}

}  // namespace ipath::roce
