#include "ipath/ipoib/ethdev/tx_queue.hpp"

namespace ipoib::ethdev {

TxQueue::TxQueue(Engine& engine, size_t index, uint64_t offloads, rte_mempool* segment_pool,
                 const Arguments& arguments, Translator& translator)
    : has_offloads_{(offloads & (checksum_offloads | RTE_ETH_TX_OFFLOAD_TCP_TSO)) != 0},
      // Adapters compute checksums only for datagrams.
      adapter_sums_{engine.port().offloads_checksums() && arguments.interface.mode == Mode::datagram},
      link_{engine, index, arguments, translator},
      sender_{link_, engine.loop(), link_.gate(), engine.table(), engine.hold_options(index)} {
    if (segment_pool == nullptr) return;
    segmenter_ = make_on_socket<Segmenter>(engine.options().send_queues.at(index).socket, segment_pool);
    poller_ = engine.loop().poll([this, &loop = engine.loop()] {
        send_segments_if_idle(loop.now());
        return false;
    });
}

uint16_t TxQueue::burst(void* queue, rte_mbuf** frames, uint16_t count) {
    auto& self = *static_cast<TxQueue*>(queue);
    const Gate::Pass pass{self.gate()};
    if (!pass) return 0;
    if (!self.link_.is_up()) [[unlikely]]
        return self.link_.snoop({frames, count}), 0;
    return self.has_offloads_ ? self.send_with_offloads({frames, count}) : self.send({frames, count});
}

size_t TxQueue::send(Burst frames) {
    size_t done = 0;
    while (done < frames.size() && sender_.held().empty()) {
        const Burst part = frames.subspan(done, std::min(max_burst, frames.size() - done));
        const size_t staged = link_.stage_usual(part);
        if (staged == 0) [[unlikely]]
            break;
        const size_t sent = link_.flush(part.first(staged));
        done += sent;
        if (done == frames.size() || sent < staged) [[likely]]
            return done;
    }
    return done + sender_.send(frames.subspan(done));
}

[[gnu::noinline]] size_t TxQueue::send_with_offloads(Burst frames) {
    idle_watch_.note_call();
    size_t done = 0;
    while (send_segments()) {
        size_t end = done;
        for (; end < frames.size() && !(segmenter_ && Segmenter::is_needed(frames[end])); ++end)
            if (!adapter_sums_ || !has_offloadable_checksums(frames[end]))
                write_checksums(frames[end], frames[end]->ol_flags);
        done += send(frames.subspan(done, end - done));
        if (done < end || done == frames.size()) break;

        const auto outcome = segmenter_->cut(frames[done]);
        if (outcome == Segmenter::Outcome::no_mbufs) break;
        if (outcome == Segmenter::Outcome::impossible) link_.drop(frames[done], SendDrop::cannot_segment);
        ++done;
    }
    return done;
}

// Whether none are left.
bool TxQueue::send_segments() {
    if (!segmenter_ || !segmenter_->has_pending()) return true;
    segmenter_->sent(send(segmenter_->pending()));
    return !segmenter_->has_pending();
}

// The application has been told that its frame was sent, and may have no other to send.
void TxQueue::send_segments_if_idle(Instant now) {
    if (!segmenter_->has_pending() || !idle_watch_.idle(now) || !link_.is_up()) return;
    const Gate::Claim claim{gate()};
    send_segments();
}

void TxQueue::discard() {
    sender_.held().discard();
    if (segmenter_) link_.count(SendDrop::segments_discarded, segmenter_->discard());
}

void TxQueue::report(Tally& tally) const {
    link_.report(tally);
    sender_.held().report(tally);
}

}  // namespace ipoib::ethdev
