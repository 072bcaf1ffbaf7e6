#include "ipath/ipath_pmd/verbs/datagram_receiver.hpp"

#include <bit>

#include <fmt/core.h>

#include "ipath/inet/steering.hpp"

namespace ipath::verbs {
namespace {

constexpr uint32_t most_posted = 1024;
constexpr uint32_t most_sorted = 1024;
constexpr uint32_t most_for_control = 256;
constexpr uint32_t refill_batch = 32;
constexpr uint32_t least_room = 128;
constexpr uint32_t prefetch_distance = 8;

// The adapter and the rings get a quarter of the pool each, so that a queue which nobody polls cannot take
// the mbufs that the others and ARP need.
uint32_t share_of(const rte_mempool* pool, size_t sharers, uint32_t most) {
    return std::clamp<uint32_t>((pool->size + 1) / 4 / sharers, 1, most);
}

const DatagramOptions::Receive& first_queue(const DatagramOptions& options) {
    const DatagramOptions::Receive& queue = options.receive_queues.front();
    if (const uint32_t room = MbufSupply{queue.pool, 0}.room(); room < least_room)
        throw SetupError{fmt::format("the pool's mbufs hold {} bytes", room),
                         fmt::format("give them at least {} after the headroom", least_room)};
    return queue;
}

Handle<ibv_comp_channel> open_notifications(const Device& device) {
    if (Handle<ibv_comp_channel> channel{ibv_create_comp_channel(device.context())}) return channel;
    throw device.refusal(errno, "create a completion channel");
}

inet::EtherType type_of(PayloadTag tag) { return load<BigEndian<inet::EtherType>>(tag.data()).get(); }

}  // namespace

SortedReceiver::~SortedReceiver() {
    for (SortedPacket left{}; ring_.pop(left);) rte_pktmbuf_free(left.packet);
}

size_t SortedReceiver::receive(Burst room, Arrival* arrivals) {
    std::array<SortedPacket, max_burst> spare;
    const auto sorted = ring_.pop(std::span{spare}.first(std::min(room.size(), max_burst)));
    for (size_t i = 0; i < sorted.size(); ++i) {
        room[i] = sorted[i].packet;
        arrivals[i] = sorted[i].arrival;
    }
    return sorted.size();
}

Ingress::Ingress(const Device& device, uint8_t port, const DatagramOptions& options, ibv_mtu max_mtu,
                 const std::atomic<const GroupFilter*>& filter)
    : gate_{*first_queue(options).gate},
      supply_{options.receive_queues.front().pool, options.mbuf_port},
      frame_header_{options.frame_header},
      depth_{std::bit_floor(share_of(supply_.pool(), 1, most_posted))},
      first_room_{
          std::min<uint32_t>(supply_.room() - frame_header_, mtu_bytes(max_mtu) - sizeof(PayloadTag))},
      overflow_room_{uint32_t(mtu_bytes(max_mtu) - sizeof(PayloadTag) - first_room_)},
      filter_{filter},
      notifications_{open_notifications(device)},
      qp_{device,
          port,
          {.max_send_wr = 1, .max_recv_wr = depth_, .max_send_sge = 1, .max_recv_sge = 2},
          notifications_.get()},
      for_control_{share_of(supply_.pool(), 2, most_for_control), SOCKET_ID_ANY},
      posted_(depth_) {
    static_assert(RTE_PKTMBUF_HEADROOM >= sizeof(Preamble));
    rte_mempool* pool = supply_.pool();
    device.pools().add(pool);
    keys_ = device.pools().keys();
    std::erase_if(keys_.regions, [pool](const auto& region) { return region.pool != pool; });
    if (overflow_room_ > 0) overflow_.emplace(device, size_t{depth_} * overflow_room_, pool->socket_id);

    for (const auto& queue : options.receive_queues)
        queues_.push_back(std::make_unique<SortedReceiver>(
            share_of(pool, options.receive_queues.size(), most_sorted), queue.pool->socket_id));
    for (size_t i = 0; i < max_burst; ++i) {
        requests_[i] = {
            .next = requests_.data() + i + 1, .sg_list = pieces_[i].data(), .num_sge = overflow_ ? 2 : 1};
        pieces_[i] = {
            {{.length = uint32_t(sizeof(Preamble) + first_room_), .lkey = keys_.regions.front().key},
             {.length = overflow_room_, .lkey = overflow_ ? overflow_->key() : 0}}};
    }
    watch_ = watch_without_blocking(device.loop(), notifications_->fd, [this] { read_notifications(); });
}

DatagramReceiver& Ingress::queue(size_t index) {
    if (index == 0) return *this;
    return *queues_.at(index);
}

size_t Ingress::receive(Burst room, Arrival* arrivals) {
    room = room.first(std::min(room.size(), max_burst));
    SortedReceiver& own = *queues_.front();
    if (queues_.size() == 1 && own.ring().empty()) [[likely]]
        return open_ && !room.empty() ? harvest(room, arrivals) : 0;

    const size_t waiting = own.receive(room, arrivals);
    if (!open_ || waiting == room.size()) return waiting;
    sort();
    return waiting + own.receive(room.subspan(waiting), arrivals + waiting);
}

// Takes packets from the adapter, keeps back control's and those that are not for us, and posts fresh mbufs.
size_t Ingress::harvest(Burst room, Arrival* arrivals) {
    // Copies, which stores through byte pointers cannot be taken to change.
    const MbufSupply supply = supply_;
    const uint32_t frame_header = frame_header_;
    const uint32_t first_room = first_room_;
    const uint32_t mask = depth_ - 1;
    const size_t usual_tag_offset =
        supply.pool()->elt_size - supply.room() + frame_header - sizeof(PayloadTag);
    rte_mbuf* const* const posted = posted_.data();
    uint32_t tail = tail_;
    size_t count = 0;

    // A receive queue completes in the order that it was filled.
    const bool works = qp_.completions().poll(room.size(), [&](const auto& completion) {
        const uint32_t slot = tail++ & mask;
        rte_mbuf* packet = posted[slot];
        // The adapter's write has taken the tag out of our caches. A wrong guess at its place does no harm.
        __builtin_prefetch(RTE_PTR_ADD(posted[(slot + prefetch_distance) & mask], usual_tag_offset));
        if (completion.status() != IBV_WC_SUCCESS) [[unlikely]] {
            if (completion.status() != IBV_WC_WR_FLUSH_ERR) drops_.add(ReceiveDrop::receive_failed);
            supply_.give_back({&packet, 1});
            return fail();
        }
        const uint32_t size = completion.size() - sizeof(Preamble);
        const unsigned flags = completion.flags();
        const uint8_t* body = supply.arm(packet, frame_header + size) + frame_header;
        const auto tag = load<PayloadTag>(body - sizeof(PayloadTag));
        arrivals[count] = {tag, completion.source(), false};
        room[count] = packet;

        const bool usual = size <= first_room && (flags & IBV_WC_GRH) == 0 &&
                           (type_of(tag) == inet::EtherType::ipv4 ||
                            !inet::is_address_resolution(type_of(tag), {body, size}));
        if ((flags & IBV_WC_IP_CSUM_OK) != 0)
            packet->ol_flags |= RTE_MBUF_F_RX_IP_CKSUM_GOOD | RTE_MBUF_F_RX_L4_CKSUM_GOOD;
        if (usual || accept_unusual(packet, arrivals[count], {slot, size, flags, completion.source_qp()}))
            ++count;
    });
    tail_ = tail;
    if (!works) [[unlikely]]
        fail();
    if (depth_ - (head_ - tail) >= std::min(refill_batch, depth_ / 2)) refill();
    return count;
}

// Whether the packet is for a queue. If not, it has been dealt with.
[[gnu::noinline]] bool Ingress::accept_unusual(rte_mbuf* packet, Arrival& arrival,
                                               const Unusual& completion) {
    const auto refuse = [packet](auto& counters, auto reason) {
        rte_pktmbuf_free(packet);
        counters.add(reason);
        return false;
    };
    if (completion.size > first_room_ + overflow_room_) return refuse(drops_, ReceiveDrop::bad_size);
    const Bytes body{rte_pktmbuf_mtod_offset(packet, const uint8_t*, frame_header_),
                     std::min(completion.size, first_room_)};

    const Gid& addressed = reinterpret_cast<const Preamble*>(body.data() - sizeof(Preamble))->grh.dgid;
    arrival.multicast = (completion.flags & IBV_WC_GRH) != 0 && addressed.is_multicast();
    if (arrival.multicast) {
        // The adapter loops our own multicasts back, and a group's packets can outlast its detachment.
        const GroupFilter& filter = *filter_.load(std::memory_order_acquire);
        const bool our_own =
            filter.port.owns(arrival.source) && std::ranges::count(filter.own_qps, completion.source_qp) != 0;
        if (our_own || !std::ranges::binary_search(filter.groups, addressed))
            return refuse(events_, ReceiveEvent::multicast_filtered);
    }
    if (completion.size > body.size()) {
        packet->pkt_len = packet->data_len = frame_header_ + body.size();
        const uint8_t* rest = overflow_->data() + size_t{completion.slot} * overflow_room_;
        if (!append(packet, supply_.pool(), {rest, completion.size - body.size()}))
            return refuse(drops_, ReceiveDrop::no_mbuf);
        events_.add(ReceiveEvent::copied);
    }
    if (!inet::is_address_resolution(type_of(arrival.tag), body)) return true;
    const SortedPacket sorted{packet, arrival};
    push(for_control_, {&sorted, 1}, ReceiveDrop::control_ring_full);
    return false;
}

void Ingress::refill() {
    const uint32_t start = RTE_PKTMBUF_HEADROOM + frame_header_ - sizeof(Preamble);
    while (head_ - tail_ < depth_ && !failed_.load(std::memory_order_relaxed)) {
        const uint32_t slot = head_ & (depth_ - 1);
        const Burst fresh = supply_.take(Burst{posted_}.subspan(
            slot, std::min<size_t>({depth_ - (head_ - tail_), depth_ - slot, max_burst})));
        if (fresh.empty()) return events_.add(ReceiveEvent::waited_for_mbufs);

        const auto overflow = overflow_ ? reinterpret_cast<uintptr_t>(overflow_->data()) : 0;
        const size_t stride = overflow_room_;
        for (size_t i = 0; i < fresh.size(); ++i) {
            pieces_[i][0].addr = reinterpret_cast<uintptr_t>(fresh[i]->buf_addr) + start;
            pieces_[i][1].addr = overflow + (slot + i) * stride;
        }
        if (keys_.regions.size() > 1) [[unlikely]]
            for (size_t i = 0; i < fresh.size(); ++i)
                pieces_[i][0].lkey = keys_.find(fresh[i]->buf_addr, 1)->key;

        const auto [count, error] = qp_.post(std::span{requests_}.first(fresh.size()));
        head_ += count;
        if (error != 0) [[unlikely]] {
            if (error != ENOMEM) fail();
            supply_.give_back(fresh.subspan(count));
            if (count == 0) return;
        }
    }
}

// Moves a burst from the adapter to the queues' rings, keeping each flow in order.
void Ingress::sort() {
    std::array<rte_mbuf*, max_burst> packets;
    std::array<Arrival, max_burst> arrivals;
    const size_t count = harvest(packets, arrivals.data());

    std::array<uint32_t, max_burst> chosen;
    uint64_t unsorted = 0;
    for (size_t i = 0; i < count; ++i) {
        const Bytes body = first_segment(packets[i]).subspan(frame_header_);
        chosen[i] = inet::queue_for(inet::flow_hash(type_of(arrivals[i].tag), body), queues_.size());
        unsorted |= uint64_t{1} << i;
    }
    while (unsorted != 0) {
        const uint32_t queue = chosen[std::countr_zero(unsorted)];
        std::array<SortedPacket, max_burst> batch;
        size_t size = 0;
        for (uint64_t rest = unsorted; rest != 0; rest &= rest - 1) {
            const int i = std::countr_zero(rest);
            batch[size] = {packets[i], arrivals[i]};
            size += chosen[i] == queue;
            unsorted ^= uint64_t{chosen[i] == queue} << i;
        }
        push(*queues_[queue], std::span{batch}.first(size), ReceiveDrop::queue_full);
    }
}

void Ingress::push(SortedReceiver& to, std::span<const SortedPacket> packets, ReceiveDrop if_full) {
    for (const SortedPacket& left : packets.subspan(to.ring().push(packets))) {
        rte_pktmbuf_free(left.packet);
        drops_.add(if_full);
    }
}

int Ingress::start(DatagramKeys keys) {
    if (const int code = qp_.start(keys)) return code;
    refill();
    armed_ = false;
    const Gate::Claim claim{gate_};
    open_ = true;
    return 0;
}

void Ingress::stop(Instant /*deadline*/) {
    if (open_) {
        const Gate::Claim claim{gate_};
        open_ = false;
    }
    qp_.reset();
    for (; tail_ != head_; ++tail_) supply_.give_back({&posted_[tail_ & (depth_ - 1)], 1});
    failed_.store(false, std::memory_order_relaxed);
}

bool Ingress::tend(Instant now) {
    if (gate_.idle_since(idle_mark_) && (!armed_ || now >= retry_refill_)) {
        // Arming comes first: it tells only of completions that follow it.
        const Gate::Claim claim{gate_};
        events_.add(ReceiveEvent::stand_ins);
        armed_ = ibv_req_notify_cq(qp_.completions().get(), 0) == 0;
        const uint32_t first = tail_;
        for (uint32_t before = first - 1; before != tail_ && tail_ - first < depth_;) {
            before = tail_;
            sort();
        }
        // With no buffer posted there will be no completion to wake us.
        retry_refill_ = head_ - tail_ < depth_ / 2 ? now + 10ms : Instant::max();
    }
    return !failed_.load(std::memory_order_relaxed);
}

void Ingress::read_notifications() {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    // Destroying the queue would wait for ever for an event that was not acknowledged.
    while (ibv_get_cq_event(notifications_.get(), &cq, &context) == 0) ibv_ack_cq_events(cq, 1);
    if (errno != EAGAIN && errno != EINTR) watch_.reset();
    armed_ = false;
}

void Ingress::report(Tally& tally) const {
    drops_.report(tally, "rx_drop_");
    events_.report(tally, "rx_");
}

}  // namespace ipath::verbs
