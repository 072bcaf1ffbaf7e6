// Each verbs operation on the software HCA, from its post until both ends have its completions.

#include "ipath/ipath_pmd/port/verbs.hpp"

#include "ipath/core/error.hpp"

#include "rig.hpp"

namespace ipath::bench {
namespace {

constexpr uint32_t depth = 2048;
constexpr unsigned remote_access =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr Qkey qkey{1};

struct End {
    End(Port& on, ibv_qp_type type, size_t size)
        : port{on},
          memory(size),
          qp{queue->create_qp(*domain, {type, cq.get(), cq.get(), nullptr, {depth, depth, 1, 1}})} {}

    [[nodiscard]] ibv_ah_attr address() const {
        return to_ah_attr({.dlid = port.attributes().lid}, port.attributes());
    }
    void connect(const End& peer) const {
        bring_up(*qp, qp->type(),
                 {.address = peer.address(),
                  .remote_qpn = peer.qp->qpn(),
                  .mtu = IBV_MTU_4096,
                  .qkey = qkey,
                  .access = qp->type() == IBV_QPT_RC ? remote_access : unsigned{IBV_ACCESS_REMOTE_WRITE}});
    }
    [[nodiscard]] size_t poll() const {
        std::array<ibv_wc, max_burst> room;
        const auto entries = cq->poll(room);
        if (!entries.empty() && entries.back().status != IBV_WC_SUCCESS)
            throw SetupError{ibv_wc_status_str(entries.back().status)};
        return entries.size();
    }

    Port& port;
    std::vector<uint8_t> memory;
    std::unique_ptr<ProtectionDomain> domain = port.open_domain();
    std::unique_ptr<MemoryRegion> region =
        domain->register_memory(memory, IBV_ACCESS_LOCAL_WRITE | remote_access);
    ibv_sge piece = region->piece(memory);
    std::unique_ptr<VerbsQueue> queue = port.open_queue();
    std::unique_ptr<CompletionQueue> cq = queue->create_cq(depth);
    std::unique_ptr<QueuePair> qp;
};

template <class Request>
std::vector<Request> chain(size_t length, const Request& each) {
    std::vector<Request> requests(length, each);
    for (size_t i = 1; i < length; ++i) requests[i - 1].next = &requests[i];
    return requests;
}

void verbs(benchmark::State& state, ibv_qp_type type, ibv_wr_opcode opcode) {
    const auto size = size_t(state.range());
    Ports ports;
    End from{*ports.a, type, size};
    End to{*ports.b, type, size + (type == IBV_QPT_UD ? sizeof(Grh) : 0)};
    ports.loop.run_for(10ms);
    from.connect(to);
    to.connect(from);
    const auto handle = from.domain->create_ah(to.address());

    ibv_send_wr request{.sg_list = &from.piece, .num_sge = 1, .opcode = opcode};
    if (type == IBV_QPT_UD)
        request.wr.ud = {handle->get(), raw(to.qp->qpn()), raw(qkey)};
    else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        request.wr.atomic = {.remote_addr = to.piece.addr, .compare_add = 1, .rkey = to.region->rkey()};
    else
        request.wr.rdma = {to.piece.addr, to.region->rkey()};
    const size_t batch = size > max_packet_size ? 8 : backlog_of(size);
    auto sends = chain(batch, request);
    sends.back().send_flags = IBV_SEND_SIGNALED;
    auto receives = chain(opcode == IBV_WR_SEND ? batch : 0, ibv_recv_wr{.sg_list = &to.piece, .num_sge = 1});

    while (state.KeepRunningBatch(int64_t(batch))) {
        ibv_recv_wr* bad_receive = nullptr;
        ibv_send_wr* bad_send = nullptr;
        if ((!receives.empty() && to.qp->post_recv(receives.data(), &bad_receive) != 0) ||
            from.qp->post_send(sends.data(), &bad_send) != 0)
            throw SetupError{"a request was refused"};
        for (size_t awaited = 1 + receives.size(); awaited > 0;) awaited -= from.poll() + to.poll();
    }
    state.SetBytesProcessed(state.iterations() * state.range());
}

void small_and_large(benchmark::internal::Benchmark* benchmark) { benchmark->Arg(64)->Arg(65536); }

BENCHMARK_CAPTURE(verbs, ud_send, IBV_QPT_UD, IBV_WR_SEND)->Arg(64)->Arg(2048);
BENCHMARK_CAPTURE(verbs, uc_send, IBV_QPT_UC, IBV_WR_SEND)->Apply(small_and_large);
BENCHMARK_CAPTURE(verbs, uc_write, IBV_QPT_UC, IBV_WR_RDMA_WRITE)->Apply(small_and_large);
BENCHMARK_CAPTURE(verbs, rc_send, IBV_QPT_RC, IBV_WR_SEND)->Apply(small_and_large);
BENCHMARK_CAPTURE(verbs, rc_write, IBV_QPT_RC, IBV_WR_RDMA_WRITE)->Apply(small_and_large);
BENCHMARK_CAPTURE(verbs, rc_read, IBV_QPT_RC, IBV_WR_RDMA_READ)->Apply(small_and_large);
BENCHMARK_CAPTURE(verbs, rc_fetch_add, IBV_QPT_RC, IBV_WR_ATOMIC_FETCH_AND_ADD)->Arg(8);

}  // namespace
}  // namespace ipath::bench
