#include "ipath/ipath_pmd/transport/datagram_receiver.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "ipath/core/error.hpp"
#include "ipath/ipath_pmd/transport/datagram_sender.hpp"

namespace ipath {

bool DatagramFilter::is_attached(const Gid& mgid) const { return std::ranges::binary_search(groups, mgid); }

void DatagramFilter::finish() {
    const LocalDatagram mask{
        .lrh = {.vl_version = 0xff, .sl_next = 0x03, .dlid = Lid{0xffff}},
        .bth = {.opcode = Opcode{0xff}, .flags = 0x0f, .pkey = Pkey{0xffff}, .dest_qp = Qpn{0xff'ffff}},
        .deth = {.qkey = Qkey{0xffff'ffff}}};
    LocalDatagram value{.lrh = {.sl_next = raw(NextHeader::bth), .dlid = port.lid},
                        .bth = {.opcode = Opcode::ud_send_only, .pkey = as_full_member(pkey), .dest_qp = qpn},
                        .deth = {.qkey = qkey}};
    // A bit outside the mask, which no packet can match.
    if (!ready || !is_valid(pkey) || port.lid == Lid::none) value.lrh.words = 1;
    std::memcpy(usual.mask.data(), &mask, sizeof usual.mask);
    std::memcpy(usual.value.data(), &value, sizeof usual.value);
}

std::optional<DatagramChecker::Accepted> DatagramChecker::check(const DatagramFilter& filter, Bytes packet) {
    const auto view = parse_packet(packet);
    if (view) return check(filter, *view);
    faults_.add(view.error());
    return std::nullopt;
}

std::optional<DatagramChecker::Accepted> DatagramChecker::check(const DatagramFilter& filter,
                                                                const PacketView& packet) {
    using enum DatagramReceiveDrop;
    const auto refuse = [](auto& counters, auto reason) { return counters.add(reason), std::nullopt; };
    if (service_of(packet.bth.opcode) != Service::ud) return refuse(faults_, WireFault::bad_opcode);
    if (packet.lrh.vl() == management_vl) return refuse(faults_, WireFault::bad_header);

    const Deth deth = packet.deth();
    const Lid source = packet.lrh.slid.get();
    const bool multicast = packet.bth.dest_qp.get() == Qpn::multicast;
    if (multicast) {
        if (!packet.grh || !is_multicast(packet.lrh.dlid.get()))
            return refuse(faults_, WireFault::bad_header);
        // Many groups can share a LID, so only the MGID tells.
        const bool our_own = filter.port.owns(source) && deth.source_qp.get() == filter.qpn;
        if (our_own || !filter.ready || !filter.is_attached(packet.grh->dgid))
            return refuse(events_, DatagramReceiveEvent::multicast_filtered);
    } else {
        if (!filter.port.owns(packet.lrh.dlid.get())) return refuse(drops_, wrong_lid);
        if (packet.grh && !filter.port.owns(packet.grh->dgid)) return refuse(drops_, wrong_gid);
        if (packet.bth.dest_qp.get() != filter.qpn) return refuse(drops_, wrong_qp);
        if (!filter.ready) return refuse(drops_, qp_not_ready);
    }
    if (!may_talk(packet.bth.pkey.get(), filter.pkey)) return ++violations_.pkey, refuse(drops_, bad_pkey);
    if (deth.qkey.get() != filter.qkey) return ++violations_.qkey, refuse(drops_, bad_qkey);
    if (packet.payload.size() < sizeof(PayloadTag) ||
        packet.payload.size() > mtu_bytes(filter.port.active_mtu))
        return refuse(drops_, bad_size);
    return Accepted{{load<PayloadTag>(packet.payload.data()), source, multicast},
                    packet.payload.subspan(sizeof(PayloadTag))};
}

void DatagramChecker::report(Tally& tally) const {
    faults_.report(tally, "rx_drop_");
    drops_.report(tally, "rx_drop_");
    events_.report(tally, "rx_");
}

SoftDatagramReceiver::SoftDatagramReceiver(const DatagramOptions& options, size_t queue,
                                           const std::atomic<const DatagramFilter*>& filter,
                                           KeyViolations& violations)
    : inbox_{*options.receive_queues[queue].gate},
      supply_{options.receive_queues[queue].pool, options.mbuf_port},
      frame_header_{options.frame_header},
      filter_{filter},
      checker_{violations} {
    // Users expect the network and transport headers in the first segment.
    constexpr uint32_t least_room = 128;
    if (supply_.room() < least_room)
        throw SetupError{fmt::format("the pool's mbufs hold {} bytes", supply_.room()),
                         fmt::format("give them at least {} after the headroom", least_room)};
}

size_t SoftDatagramReceiver::receive(Burst room, Arrival* arrivals) {
    if (room.empty() || !inbox_.poll()) return 0;
    // Copies, which stores through byte pointers cannot be taken to change.
    const MbufSupply supply = supply_;
    const DatagramFilter& filter = *filter_.load(std::memory_order_acquire);
    const auto usual = filter.usual;
    const uint32_t frame_header = frame_header_;
    const uint32_t max_body = std::min<uint32_t>(supply.room() - frame_header,
                                                 mtu_bytes(filter.port.active_mtu) - sizeof(PayloadTag));

    const Burst mbufs = supply.take(std::exchange(starved_, false) ? room.first(1) : room);
    if (mbufs.empty()) return checker_.count(DatagramReceiveEvent::waited_for_mbufs), 0;

    size_t count = 0;
    inbox_.drain([&](Bytes packet) {
        const auto word = [&](size_t index) { return load<uint64_t>(packet.data() + 8 * index); };
        const uint64_t lrh = word(0);
        const uint64_t bth = word(1);
        const uint64_t differs = ((lrh & usual.mask[0]) ^ usual.value[0]) |
                                 ((bth & usual.mask[1]) ^ usual.value[1]) |
                                 ((word(2) & usual.mask[2]) ^ usual.value[2]);
        const uint32_t pad = bth >> (8 * offsetof(Bth, flags) + Bth::pad_shift) & 3;
        const uint32_t body = packet.size() - sizeof(LocalDatagram) - pad;

        if (differs == 0 && body <= max_body) [[likely]] {
            arrivals[count] = {load<PayloadTag>(packet.data() + offsetof(LocalDatagram, tag)),
                               Lid(__builtin_bswap16(lrh >> 8 * offsetof(Lrh, slid))), false};
            copy_payload(supply.arm(mbufs[count], frame_header + body) + frame_header,
                         packet.data() + sizeof(LocalDatagram), body);
        } else if (const Outcome outcome = receive_unusual(filter, packet, mbufs[count], arrivals[count]);
                   outcome != Outcome::delivered) {
            return outcome == Outcome::dropped ? Verdict::more : Verdict::later;
        }
        return ++count == mbufs.size() ? Verdict::enough : Verdict::more;
    });
    supply.give_back(mbufs.subspan(count));
    return count;
}

[[gnu::noinline]] SoftDatagramReceiver::Outcome SoftDatagramReceiver::receive_unusual(
    const DatagramFilter& filter, Bytes packet, rte_mbuf* mbuf, Arrival& arrival) {
    const auto accepted = checker_.check(filter, packet);
    if (!accepted) return Outcome::dropped;
    arrival = accepted->arrival;
    supply_.arm(mbuf, frame_header_);
    if (append(mbuf, supply_.pool(), accepted->body)) return Outcome::delivered;

    rte_pktmbuf_free(std::exchange(mbuf->next, nullptr));
    mbuf->nb_segs = 1;
    starved_ = true;
    checker_.count(DatagramReceiveEvent::waited_for_mbufs);
    return Outcome::no_mbuf;
}

}  // namespace ipath
