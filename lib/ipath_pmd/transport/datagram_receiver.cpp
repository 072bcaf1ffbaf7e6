#include "ipath/ipath_pmd/transport/datagram_receiver.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "ipath/core/error.hpp"
#include "ipath/ipath_pmd/transport/trains.hpp"

namespace ipath {
namespace {

// Packets that agree in these bits get the same treatment: all but the PSN's word and the source QP.
constexpr std::array<uint64_t, 4> telling_bits{~0ULL, ~0ULL, 0xffff'ffff'0000'0000, 0xffff'ffff'0000'0000};

}  // namespace

bool DatagramFilter::is_attached(const Gid& mgid) const {
    return groups->find(std::bit_cast<inet::IpAddress>(mgid)) != nullptr;
}

void DatagramFilter::finish() {
    usual.mask = {
        .lrh = {.vl_version = 0xff, .sl_next = 0x03, .dlid = Lid{0xffff}},
        .bth = {.opcode = Opcode{0xff}, .flags = 0x0f, .pkey = Pkey{0xffff}, .dest_qp = Qpn{0xff'ffff}},
        .deth = {.qkey = Qkey{0xffff'ffff}}};
    usual.value = {.lrh = {.sl_next = raw(NextHeader::bth), .dlid = port.lid},
                   .bth = {.opcode = Opcode::ud_send_only, .pkey = as_full_member(pkey), .dest_qp = qpn},
                   .deth = {.qkey = qkey}};
    usual.possible = ready && is_valid(pkey) && port.lid != Lid::none;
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
    return vectors_.run([=, this](auto width) { return hear<width>(room, arrivals); });
}

template <size_t width>
[[gnu::always_inline]] inline size_t SoftDatagramReceiver::hear(Burst room, Arrival* arrivals) {
    // A copy, which stores through byte pointers cannot be taken to change.
    const MbufSupply supply = supply_;
    const DatagramFilter& filter = *filter_.load(std::memory_order_acquire);
    const uint32_t max_body = std::min<uint32_t>(supply.room() - frame_header_,
                                                 mtu_bytes(filter.port.active_mtu) - sizeof(PayloadTag));

    Delivery delivery{supply.take(std::exchange(starved_, false) ? room.first(1) : room), arrivals,
                      frame_header_};
    if (delivery.mbufs.empty()) return checker_.count(DatagramReceiveEvent::waited_for_mbufs), 0;

    inbox_.drain([&](Bytes packet, Followers& followers) {
        const Block<width> headers{packet.data()};
        const uint32_t pad = headers.word(1) >> (8 * offsetof(Bth, flags) + Bth::pad_shift) & 3;
        const uint32_t body = packet.size() - sizeof(LocalDatagram) - pad;

        if (filter.usual.possible && body <= max_body &&
            headers.matches(Block<width>{&filter.usual.value}, Block<width>{&filter.usual.mask})) [[likely]] {
            const Arrival arrival{std::bit_cast<PayloadTag>(uint32_t(headers.word(3) >> 32)),
                                  Lid(__builtin_bswap16(headers.word(0) >> 8 * offsetof(Lrh, slid))), false};
            read_train<width>(packet.data(), followers, {packet.data() + sizeof(LocalDatagram), body},
                              arrival, supply, delivery, [&](const uint8_t* next) {
                                  return headers.matches(Block<width>{next}, Block<width>{&telling_bits});
                              });
        } else {
            const Outcome outcome =
                receive_unusual(filter, packet, delivery.mbufs[delivery.count], arrivals[delivery.count]);
            if (outcome == Outcome::no_mbuf) return Verdict::later;
            if (outcome == Outcome::delivered) ++delivery.count;
        }
        return delivery.is_full() ? Verdict::enough : Verdict::more;
    });
    supply.give_back(delivery.mbufs.subspan(delivery.count));
    return delivery.count;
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
