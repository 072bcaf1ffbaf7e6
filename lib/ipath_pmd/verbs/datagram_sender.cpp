#include "ipath/ipath_pmd/verbs/datagram_sender.hpp"

#include "ipath/ipath_pmd/link/packet_copy.hpp"

namespace ipath::verbs {
namespace {

constexpr unsigned spare_mbufs = 255;
constexpr Duration look_interval = 20ms;
// Far longer than a fabric may hold a packet back.
constexpr Duration hang_limit = 5s;

const auto& address_of(const Departure& departure) {
    return static_cast<const VerbsDestination*>(departure.to)->address;
}

}  // namespace

Sender::Sender(const Device& device, uint8_t port, const DatagramOptions::Send& queue, uint16_t frame_header)
    : gate_{*queue.gate},
      pools_{device.pools()},
      frame_header_{frame_header},
      max_pieces_{std::min<uint32_t>(most_pieces, device.limits().max_sge)},
      checksum_requests_{device.offloads_datagram_checksums() ? RTE_MBUF_F_TX_L4_MASK : 0},
      tags_{device, (depth + max_burst) * sizeof(PayloadTag), queue.socket},
      spares_{make_pool("verbs_spare", spare_mbufs, frame_header + max_payload, queue.socket)},
      qp_{device,
          port,
          {.max_send_wr = depth, .max_send_sge = max_pieces_, .max_inline_data = inline_bytes}} {
    pools_.add(spares_.get());
    for (size_t i = 0; i < max_burst; ++i) {
        requests_[i] = {
            .next = requests_.data() + i + 1, .sg_list = pieces_[i].data(), .opcode = IBV_WR_SEND};
        pieces_[i][0] = {.length = sizeof(PayloadTag), .lkey = tags_.key()};
    }
}

size_t Sender::send(Burst packets, const Departure* departures) {
    if (mtu_ == 0) return 0;
    if (in_flight() > 0) reap();
    if (const uint64_t generation = pools_.keys().generation; generation != keys_generation_) [[unlikely]] {
        keys_generation_ = generation;
        usual_pool_ = nullptr;
        plain_from_ = head_.get();
    }

    size_t taken = 0;
    while (taken < packets.size() && in_flight() < depth && !failed_.load(std::memory_order_relaxed)) {
        const Burst fitting =
            packets.subspan(taken, std::min<size_t>(packets.size() - taken, depth - in_flight()));
        const size_t described = describe(fitting, departures + taken);
        if (described == 0) [[unlikely]] {
            if (!copy_or_drop(packets[taken], departures[taken])) break;
            ++taken;
            continue;
        }
        const auto [count, error] = post(fitting.first(described));
        taken += count;
        if (count < described) [[unlikely]] {
            if (error == ENOMEM) break;  // The provider's word for a full queue.
            drop(packets[taken++], SendDrop::refused);
        }
    }
    return taken;
}

// Fills in requests until it meets a packet that cannot go as it is.
inline size_t Sender::describe(Burst packets, const Departure* departures) {
    // Copies, which stores into the requests cannot be taken to change.
    const uint32_t frame_header = frame_header_;
    const uint32_t max_body = mtu_ - sizeof(PayloadTag);
    const uint32_t max_inline = qp_.max_inline();
    const uint64_t unusual_flags = RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL | checksum_requests_;
    const uint64_t head = head_.get();
    auto* const tags = reinterpret_cast<PayloadTag*>(tags_.data()) + head % depth;

    for (size_t i = 0; i < packets.size(); ++i) {
        const rte_mbuf* packet = packets[i];
        ibv_send_wr& request = requests_[i];
        const auto& address = address_of(departures[i]);
        const uint32_t body = packet->pkt_len - frame_header;
        if (address.ah == nullptr) [[unlikely]]
            return i;
        request.wr_id = head + i;
        request.wr.ud = address;
        tags[i] = departures[i].tag;
        pieces_[i][0].addr = reinterpret_cast<uintptr_t>(&tags[i]);

        if (body - 1 < max_body && shared_or_chained(packet) == 0 && packet->data_len == packet->pkt_len &&
            (packet->ol_flags & unusual_flags) == 0 && packet->pool == usual_pool_) [[likely]] {
            pieces_[i][1] = {rte_pktmbuf_mtod_offset(packet, uintptr_t, frame_header), body, usual_key_};
            request.num_sge = 2;
            request.send_flags = sizeof(PayloadTag) + body <= max_inline ? IBV_SEND_INLINE : 0;
        } else if (body > max_body || !describe_unusual(packet, request)) {
            return i;
        }
    }
    return packets.size();
}

[[gnu::noinline]] bool Sender::describe_unusual(const rte_mbuf* packet, ibv_send_wr& request) {
    const KeyTable& keys = pools_.keys();
    plain_from_ = std::max(plain_from_, request.wr_id + 1);
    request.num_sge = 1;
    const bool wants_checksums = checksum_requests_ != 0 && has_offloadable_checksums(packet);
    request.send_flags = wants_checksums ? IBV_SEND_IP_CSUM : 0;

    uint32_t to_skip = frame_header_;
    uint32_t left = packet->pkt_len - frame_header_;
    for (const rte_mbuf* segment = packet; segment != nullptr && left > 0; segment = segment->next) {
        const uint32_t skipped = std::min<uint32_t>(to_skip, segment->data_len);
        const uint32_t size = std::min(left, segment->data_len - skipped);
        to_skip -= skipped;
        if (size == 0) continue;  // To some adapters, an SGE of no bytes means 2 GiB.
        const uint8_t* data = first_segment(segment).data() + skipped;
        const KeyTable::Region* region = keys.find(data, size);
        if (region == nullptr) {
            auto* owner = const_cast<rte_mbuf*>(segment);
            pools_.request((RTE_MBUF_CLONED(owner) ? rte_mbuf_from_indirect(owner) : owner)->pool);
            return false;
        }
        if (request.num_sge == int(max_pieces_)) return false;
        request.sg_list[request.num_sge++] = {reinterpret_cast<uintptr_t>(data), size, region->key};
        left -= size;
        if (region->whole_pool && region->pool == segment->pool) {
            usual_pool_ = segment->pool;
            usual_key_ = region->key;
        }
    }
    return left == 0;
}

// Takes over the mbufs that it has posted.
inline DatagramQp::Posted Sender::post(Burst described) {
    requests_[described.size() - 1].send_flags |= IBV_SEND_SIGNALED;
    const auto posted = qp_.post(std::span{requests_}.first(described.size()));
    const size_t slot = head_.get() % depth;
    const size_t before_wrap = std::min(posted.count, depth - slot);
    std::copy_n(described.data(), before_wrap, held_.data() + slot);
    std::copy_n(described.data() + before_wrap, posted.count - before_wrap, held_.data());
    head_.add(posted.count);
    return posted;
}

// False if it has to wait, and the packet is still the caller's.
[[gnu::cold]] bool Sender::copy_or_drop(rte_mbuf* packet, const Departure& departure) {
    if (address_of(departure).ah == nullptr) return drop(packet, SendDrop::no_address_handle);
    if (packet->pkt_len - frame_header_ > mtu_ - sizeof(PayloadTag)) return drop(packet, SendDrop::too_long);
    Owned<rte_mbuf> spare{rte_pktmbuf_alloc(spares_.get())};
    if (!spare) return false;
    rte_pktmbuf_append(spare.get(), packet->pkt_len);
    if (!gather(packet, 0, first_segment(spare.get()))) return drop(packet, SendDrop::bad_chain);
    spare->ol_flags = packet->ol_flags & (RTE_MBUF_F_TX_L4_MASK | RTE_MBUF_F_TX_IPV4);

    rte_mbuf* copy = spare.get();
    describe({&copy, 1}, &departure);
    const auto [count, error] = post({&copy, 1});
    if (count == 0) return error != ENOMEM && drop(packet, SendDrop::refused);
    std::ignore = spare.release();
    rte_pktmbuf_free(packet);
    copied_.add();
    return true;
}

[[gnu::cold]] bool Sender::drop(rte_mbuf* packet, SendDrop reason) {
    rte_pktmbuf_free(packet);
    drops_.add(reason);
    return true;
}

void Sender::reap() {
    // Requests complete in order, and one that fails has a completion whether or not it was signalled.
    uint64_t done = tail_.get();
    const bool works = qp_.completions().poll(max_burst, [&](const auto& completion) {
        if (send_failed_) return;
        send_failed_ = completion.status() != IBV_WC_SUCCESS;
        done = completion.id() + (send_failed_ ? 0 : 1);
    });
    // The QP is now in SQE or Error, and leaving either is a system call.
    if (send_failed_ || !works) [[unlikely]]
        fail();
    release(done);
}

void Sender::release(uint64_t until) {
    for (uint64_t tail = tail_.get(); tail < until; tail = tail_.get()) {
        rte_mbuf** const first = held_.data() + tail % depth;
        const size_t count = std::min(until - tail, depth - tail % depth);
        if (tail >= plain_from_)
            rte_mempool_put_bulk(usual_pool_, reinterpret_cast<void**>(first), count);
        else
            rte_pktmbuf_free_bulk(first, count);
        tail_.add(count);
    }
}

int Sender::start(DatagramKeys keys) {
    const int code = qp_.start(keys);
    started_ = code == 0;
    set_mtu(link_mtu_);
    return code;
}

void Sender::set_mtu(uint32_t mtu) {
    link_mtu_ = mtu;
    const uint32_t usable = started_ ? mtu : 0;
    if (usable == mtu_) return;
    const Gate::Claim claim{gate_};
    mtu_ = usable;
}

void Sender::stop(Instant deadline) {
    started_ = false;
    set_mtu(link_mtu_);
    for (reap(); in_flight() > 0 && !send_failed_ && std::chrono::steady_clock::now() < deadline; reap())
        usleep(100);
    qp_.reset();
    drops_.add(send_failed_ ? SendDrop::send_failed : SendDrop::not_completed, in_flight());
    release(head_.get());
    send_failed_ = false;
    failed_.store(false, std::memory_order_relaxed);
}

bool Sender::tend(Instant now) {
    if (now >= next_look_) {
        next_look_ = now + look_interval;
        const uint64_t head = posted();
        if (std::exchange(seen_head_, head) == head && completed() != head) {
            const Gate::Claim claim{gate_};
            reap();
        }
        const uint64_t tail = completed();
        if (std::exchange(seen_tail_, tail) != tail || tail == head || last_progress_ == Instant{})
            last_progress_ = now;
        if (now - last_progress_ > hang_limit) fail();
    }
    return !failed_.load(std::memory_order_relaxed);
}

void Sender::report(Tally& tally) const {
    drops_.report(tally, "tx_drop_");
    tally["tx_copied"] += copied_.get();
}

}  // namespace ipath::verbs
