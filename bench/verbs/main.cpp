// Our own cycles for receiving and sending a packet on the verbs path, beside a bare post-and-poll loop's, on
// a provider that does nothing. Usage: bench_verbs [EAL options] -- [BURSTS IN A TRIAL]
#include <fmt/core.h>
#include <rte_cycles.h>

#include "ipath/ipath_pmd/port/datagram_channel.hpp"
#include "ipath/ipath_pmd/verbs/queues.hpp"
#include "ipath/ipath_pmd/verbs/verbs_port.hpp"

#include "idle_provider.hpp"
#include "mock_verbs/mock_adapter.hpp"

namespace ipath::bench {
namespace {

constexpr size_t burst = 32;
constexpr uint32_t depth = 1024;
constexpr uint16_t frame_header = 14;
constexpr uint32_t body_size = 46;
constexpr uint32_t grh_size = sizeof(Grh);
constexpr uint32_t data_offset = RTE_PKTMBUF_HEADROOM + frame_header - sizeof(PayloadTag);
constexpr PayloadTag ipv4_tag{0x08, 0x00};
constexpr int trials = 15;
constexpr double goal = 2;

// A device, and a pool whose buffers look as if IPv4 packets had arrived in them.
struct Rig {
    explicit Rig(bool extended) : adapter{{.extended_calls = extended}} {
        do_nothing(device->context(), grh_size + sizeof ipv4_tag + body_size);
        const auto write_tag = [](rte_mempool*, void*, void* mbuf, unsigned) {
            store(static_cast<uint8_t*>(static_cast<rte_mbuf*>(mbuf)->buf_addr) + data_offset, ipv4_tag);
        };
        rte_mempool_obj_iter(pool.get(), write_tag, nullptr);
    }

    test::MockAdapter adapter;
    ControlLoop loop;
    std::shared_ptr<verbs::Device> device = verbs::Device::open(loop, "mock0");
    Owned<rte_mempool> pool = make_pool("bench", 4095, RTE_MBUF_DEFAULT_DATAROOM, SOCKET_ID_ANY);
};

class ChannelLoop {
public:
    explicit ChannelLoop(Rig& rig)
        : port_{verbs::open_port(rig.loop, {"mock0", 1})},
          gate_{rig.loop.readers()},
          channel_{port_->open_datagram({{{&gate_, rig.pool.get()}}, {{&gate_}}, frame_header})} {
        channel_->activate(0, Qkey{1});
        destination_ = channel_->make_destination({.dlid = Lid{2}}, Qpn{2});
        departures_.fill({destination_.get(), ipv4_tag});
    }

    [[gnu::noinline]] size_t forward() {
        std::array<rte_mbuf*, burst> packets;
        std::array<Arrival, burst> arrivals;
        const Gate::Pass pass{gate_};
        const size_t count = receiver_.receive(packets, arrivals.data());
        return sender_.send(Burst{packets}.first(count), departures_.data());
    }

private:
    std::unique_ptr<Port> port_;
    Gate gate_;
    std::unique_ptr<DatagramChannel> channel_;
    DatagramReceiver& receiver_ = channel_->receiver(0);
    DatagramSender& sender_ = channel_->sender(0);
    std::unique_ptr<Destination> destination_;
    std::array<Departure, burst> departures_{};
};

// The least that moves mbufs through verbs: no tag, destination, filter, limit or error path. With `recycle`,
// it has no mbufs either, and posts each buffer again as soon as it has been sent.
template <bool extended, bool recycle>
class BareLoop {
public:
    explicit BareLoop(Rig& rig)
        : pool_{rig.pool.get()},
          in_{*rig.device, 1, {.max_recv_wr = depth}},
          out_{*rig.device, 1, {.max_send_wr = depth}} {
        for (size_t i = 0; i < burst; ++i) {
            const bool last = i + 1 == burst;
            receives_[i] = {.next = last ? nullptr : &receives_[i + 1], .sg_list = &pieces_[i], .num_sge = 1};
            sends_[i] = {.next = last ? nullptr : &sends_[i + 1],
                         .sg_list = &pieces_[i],
                         .num_sge = 1,
                         .send_flags = last ? unsigned{IBV_SEND_SIGNALED} : 0};
        }
        for (size_t slot = 0; slot < depth; slot += burst) refill(&ring_[slot], true);
    }

    [[gnu::noinline]] size_t forward() {
        rte_mbuf** const packets = &ring_[next_++ * burst % depth];
        size_t count = 0;
        in_.completions().poll(burst, [&](const auto& completion) {
            if (completion.status() != IBV_WC_SUCCESS) std::abort();
            rte_mbuf* packet = packets[count];
            const uint32_t size = completion.size() - grh_size;
            if constexpr (!recycle) {
                rte_pktmbuf_reset(packet);
                packet->pkt_len = packet->data_len = size;
            }
            pieces_[count++] = {reinterpret_cast<uintptr_t>(packet + 1) + data_offset, size};
        });
        send();
        out_.completions().poll(1, [](const auto&) {});
        if constexpr (!recycle) rte_mempool_put_bulk(pool_, reinterpret_cast<void**>(packets), burst);
        refill(packets, !recycle);
        return count;
    }

private:
    void send() {
        ibv_send_wr* refused = nullptr;
        if constexpr (!extended) return void(ibv_post_send(out_.get(), sends_.data(), &refused));
        ibv_wr_start(extended_);
        for (size_t i = 0; i < burst; ++i) {
            extended_->wr_flags = sends_[i].send_flags;
            ibv_wr_send(extended_);
            ibv_wr_set_ud_addr(extended_, nullptr, 2, 1);
            ibv_wr_set_sge_list(extended_, 1, &pieces_[i]);
        }
        ibv_wr_complete(extended_);
    }

    void refill(rte_mbuf** packets, bool fresh) {
        if (fresh && rte_mempool_get_bulk(pool_, reinterpret_cast<void**>(packets), burst) != 0) std::abort();
        for (size_t i = 0; i < burst; ++i)
            pieces_[i] = {reinterpret_cast<uintptr_t>(packets[i] + 1) + data_offset - grh_size,
                          RTE_MBUF_DEFAULT_DATAROOM};
        ibv_recv_wr* refused = nullptr;
        ibv_post_recv(in_.get(), receives_.data(), &refused);
    }

    rte_mempool* pool_;
    verbs::DatagramQp in_;
    verbs::DatagramQp out_;
    ibv_qp_ex* extended_ = ibv_qp_to_qp_ex(out_.get());
    size_t next_ = 0;
    std::array<rte_mbuf*, depth> ring_{};
    std::array<ibv_sge, burst> pieces_{};
    std::array<ibv_recv_wr, burst> receives_{};
    std::array<ibv_send_wr, burst> sends_{};
};

template <class Loop>
double cycles_a_packet(bool extended, size_t bursts) {
    Rig rig{extended};
    Loop loop{rig};
    for (size_t warm_up = 0; warm_up < 256; ++warm_up) loop.forward();
    size_t packets = 0;
    const uint64_t start = rte_rdtsc_precise();
    for (size_t i = 0; i < bursts; ++i) packets += loop.forward();
    const uint64_t cycles = rte_rdtsc_precise() - start;
    if (packets != bursts * burst) throw SetupError{fmt::format("only {} packets were forwarded", packets)};
    return double(cycles) / double(packets);
}

// The best of short alternating trials, which other programs disturb least.
template <bool extended>
bool compare(size_t bursts) {
    double ours = 1e9;
    double bare = 1e9;
    double recycling = 1e9;
    for (int trial = 0; trial < trials; ++trial) {
        ours = std::min(ours, cycles_a_packet<ChannelLoop>(extended, bursts));
        bare = std::min(bare, cycles_a_packet<BareLoop<extended, false>>(extended, bursts));
        recycling = std::min(recycling, cycles_a_packet<BareLoop<extended, true>>(extended, bursts));
    }
    fmt::print("{:<10}{:>8.1f}{:>12.1f}{:>8.2f}{:>24.1f}{:>8.2f}\n", extended ? "extended" : "plain", ours,
               bare, ours / bare, recycling, ours / recycling);
    return ours <= goal * bare;
}

}  // namespace
}  // namespace ipath::bench

int main(int argc, char** argv) try {
    const ipath::Eal eal{argc, argv};
    const size_t bursts = argc > 1 ? std::stoul(argv[1]) : 5000;
    fmt::print(
        "TSC cycles to receive and send a packet, in bursts of {}\n{:<10}{:>8}{:>12}{:>8}{:>24}{:>8}\n",
        ipath::bench::burst, "calls", "ours", "bare loop", "ratio", "bare loop, no mbufs", "ratio");
    const bool plain = ipath::bench::compare<false>(bursts);
    const bool extended = ipath::bench::compare<true>(bursts);
    return plain && extended ? 0 : 1;
} catch (const std::exception& error) {
    fmt::print(stderr, "bench_verbs: {}\n", error.what());
    return 2;
}
