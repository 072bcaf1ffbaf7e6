#include "session.hpp"

#include <rte_random.h>

#include "ipath/core/error.hpp"

namespace ipath::perf {
namespace {

// All that the test asks for, and no more.
unsigned access_for(ibv_wr_opcode opcode) {
    if (opcode <= IBV_WR_RDMA_WRITE_WITH_IMM) return IBV_ACCESS_REMOTE_WRITE;
    if (opcode <= IBV_WR_SEND_WITH_IMM) return 0;
    return opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;
}

void check(int error) {
    if (error != 0) throw SetupError::from_errno(error, "post a request");
}

}  // namespace

Session::Session(Port& port, const Plan& plan, uint8_t gid_index)
    : port_{port},
      depth_{plan.depth.get()},
      gid_index_{gid_index},
      psn_{uint32_t(rte_rand())},
      buffer_(plan.size.get()),
      domain_{port.open_domain()},
      queue_{port.open_queue()},
      // A chain of requests of which only the last is signalled: a quarter of the depth, at most.
      sends_(std::clamp(depth_ / 4, 1U, batch)) {
    if (gid_index >= port.attributes().gids.size())
        throw SetupError{port.name() + " has no GID of that index", "use --gid-index 0"};
    const auto opcode = ibv_wr_opcode(plan.opcode.get());
    region_ = domain_->register_memory(buffer_, IBV_ACCESS_LOCAL_WRITE | access_for(opcode));
    piece_ = region_->piece(buffer_);
    const uint32_t receives = 2 * depth_ + batch;
    cq_ = queue_->create_cq(depth_ + receives);
    qp_ = queue_->create_qp(*domain_,
                            {.send_cq = cq_.get(), .recv_cq = cq_.get(), .cap = {depth_, receives, 1, 1}});

    for (ibv_send_wr& request : sends_) request = {0, &request + 1, &piece_, 1, opcode};
    sends_.back().next = nullptr;
    sends_.back().send_flags = IBV_SEND_SIGNALED;
    for (ibv_recv_wr& request : receives_) request = {0, &request + 1, &piece_, 1};
    receives_.back().next = nullptr;
}

Card Session::card() const {
    const PortAttributes& port = port_.attributes();
    return {port.gids[gid_index_],
            port.lid,
            qp_->qpn(),
            psn_.value(),
            uint32_t{port.active_mtu},
            uint32_t{queue_->limits().rd_atomic},
            piece_.addr,
            region_->rkey()};
}

void Session::connect(const Card& peer) {
    const Card own = card();
    AddressVector path{.dlid = peer.lid.get()};
    if (path.dlid == Lid::none || path.dlid == Lid::permissive)  // RoCE has only GIDs.
        path.global = GlobalRoute{.sgid = own.gid, .dgid = peer.gid, .hop_limit = 64};
    const ibv_wr_opcode opcode = sends_.front().opcode;
    bring_up(*qp_, IBV_QPT_RC,
             {.address = to_ah_attr(path, port_.attributes()),
              .remote_qpn = peer.qpn.get(),
              .send_psn = psn_,
              .receive_psn = Psn{peer.psn.get()},
              .mtu = ibv_mtu(std::min(own.mtu.get(), peer.mtu.get())),
              .access = access_for(opcode),
              .rd_atomic = uint8_t(std::min(own.rd_atomic.get(), peer.rd_atomic.get()))});
    post_receives(2 * depth_ + batch);

    for (ibv_send_wr& request : sends_) {
        if (opcode >= IBV_WR_ATOMIC_CMP_AND_SWP) {
            request.wr.atomic = {
                .remote_addr = peer.address.get(), .compare_add = 1, .rkey = peer.rkey.get()};
        } else {
            request.wr.rdma = {peer.address.get(), peer.rkey.get()};
        }
    }
}

std::span<ibv_wc> Session::poll() {
    const auto entries = cq_->poll(completions_);
    for (const ibv_wc& entry : entries)
        if (entry.status != IBV_WC_SUCCESS)
            throw SetupError{std::string{"a request failed: "} + ibv_wc_status_str(entry.status),
                             "check that the two ports can reach each other"};
    return entries;
}

uint64_t Session::drive(bool more) {
    ibv_send_wr* bad = nullptr;
    for (; more && posted_ - completed_ + sends_.size() <= depth_; posted_ += sends_.size())
        check(qp_->post_send(sends_.data(), &bad));
    return completed_ += poll().size() * sends_.size();
}

void Session::serve() { post_receives(poll().size()); }

void Session::post_receives(uint32_t count) {
    ibv_recv_wr* bad = nullptr;
    for (uint32_t part = 0; count > 0; count -= part) {
        part = std::min(count, batch);
        check(qp_->post_recv(&receives_[batch - part], &bad));
    }
}

}  // namespace ipath::perf
