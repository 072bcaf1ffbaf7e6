#include "mock_verbs/mock_queues.hpp"

#include <algorithm>

#include <unistd.h>

#include "ipath/ipath_pmd/wire/headers.hpp"

namespace ipath::test {
namespace {

MockQp& mock(ibv_qp* qp) { return *reinterpret_cast<MockQp*>(qp); }
MockQp& mock(ibv_qp_ex* qp) { return *static_cast<MockQp*>(qp); }
MockCq& mock(ibv_cq* cq) { return *reinterpret_cast<MockCq*>(cq); }
MockCq& mock(ibv_cq_ex* cq) { return *static_cast<MockCq*>(cq); }

MutableBytes bytes_at(const ibv_sge& piece) {
    return {reinterpret_cast<uint8_t*>(piece.addr), piece.length};  // NOLINT(*-int-to-ptr)
}

MutableBytes checked(const ibv_sge& piece) {
    const auto covers = [&](const ibv_mr* region) {
        const auto begin = reinterpret_cast<uintptr_t>(region->addr);
        return region->lkey == piece.lkey && begin <= piece.addr &&
               piece.addr + piece.length <= begin + region->length;
    };
    expect(piece.length > 0, "an SGE of no bytes");
    expect(std::ranges::any_of(adapter().regions, covers), "an SGE outside its memory region");
    return bytes_at(piece);
}

void complete(ibv_cq* queue, const ibv_wc& entry) {
    MockCq& cq = mock(queue);
    expect(cq.entries.size() < size_t(cq.cqe), "a completion queue overran");
    cq.entries.push_back(entry);
    if (std::exchange(cq.armed, false))
        expect(write(static_cast<MockChannel*>(cq.channel)->writer, static_cast<void*>(&queue),
                     sizeof(void*)) > 0,
               "lost an event");
}

void receive(MockQp& qp, Bytes message, ibv_wc entry) {
    if (qp.receives.empty()) return;
    for (const ibv_sge& piece : qp.receives.front().pieces) {
        const size_t size = std::min<size_t>(piece.length, message.size());
        std::copy_n(message.begin(), size, checked(piece).begin());
        message = message.subspan(size);
    }
    expect(message.empty(), "a message did not fit its buffers");
    if (adapter().receives_until_failure-- == 0) {
        entry.status = IBV_WC_LOC_PROT_ERR;
        qp.qp_base.state = IBV_QPS_ERR;
    }
    do {
        entry.wr_id = qp.receives.front().id;
        qp.receives.pop_front();
        complete(qp.qp_base.recv_cq, entry);
        entry.status = IBV_WC_WR_FLUSH_ERR;
    } while (qp.qp_base.state == IBV_QPS_ERR && !qp.receives.empty());
}

void deliver(const MockQp& from, const MockQp::Send& send) {
    const auto& to = send.request.wr.ud;
    if (!adapter().address_handles.contains(to.ah))
        return expect(false, "a send outlived its address handle");
    const ibv_ah_attr& path = static_cast<const MockAh*>(to.ah)->attributes;

    // With no GRH its place is undefined, so make it look like a multicast's.
    std::vector<uint8_t> message(sizeof(Grh), 0xff);
    if (path.is_global != 0)
        store(message.data(),
              Grh{.sgid = gid_of(path.port_num, path.grh.sgid_index), .dgid = load<Gid>(&path.grh.dgid)});
    message.insert(message.end(), send.inline_data.begin(), send.inline_data.end());
    for (const ibv_sge& piece : send.pieces) std::ranges::copy(checked(piece), std::back_inserter(message));

    const auto lid_of = [](const MockQp& qp) {
        return adapter().ports.at(qp.attributes.port_num - 1).attributes.lid;
    };
    const ibv_wc entry{.byte_len = uint32_t(message.size()),
                       .src_qp = from.qp_base.qp_num,
                       .wc_flags = (path.is_global != 0 ? unsigned{IBV_WC_GRH} : 0) |
                                   (adapter().features.checksums ? unsigned{IBV_WC_IP_CSUM_OK} : 0),
                       .slid = lid_of(from)};
    for (MockQp* qp : adapter().qps) {
        if (qp->qp_base.state != IBV_QPS_RTS || qp->attributes.qkey != to.remote_qkey) continue;
        if (Qpn{to.remote_qpn} == Qpn::multicast
                ? qp->groups.contains(load<Gid>(&path.grh.dgid))
                : qp->qp_base.qp_num == to.remote_qpn && lid_of(*qp) == path.dlid)
            receive(*qp, message, entry);
    }
}

void enqueue(MockQp& qp, MockQp::Send send) {
    expect(qp.sends.size() < qp.limits.max_send_wr, "a send queue overflowed");
    expect(qp.qp_base.state >= IBV_QPS_RTS, "a send was posted before RTS");
    expect(send.pieces.size() <= qp.limits.max_send_sge, "too many SGEs");
    expect(send.inline_data.size() <= qp.limits.max_inline_data, "too much inline data");
    const auto flagged = [&](unsigned flag) { return (send.request.send_flags & flag) != 0 ? 1 : 0; };
    adapter().calls.signalled += flagged(IBV_SEND_SIGNALED);
    adapter().calls.checksummed += flagged(IBV_SEND_IP_CSUM);
    adapter().calls.inlined += send.inline_data.empty() ? 0 : 1;
    qp.sends.push_back(std::move(send));
}

void ring_doorbell(MockQp& qp) {
    ++adapter().calls.doorbells;
    if (!adapter().hold_sends) run_sends(qp);
}

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused) {
    for (size_t count = 0; request != nullptr && count < adapter().post_limit;
         request = request->next, ++count) {
        MockQp::Send send{*request, {request->sg_list, request->sg_list + request->num_sge}};
        if ((request->send_flags & IBV_SEND_INLINE) != 0)
            for (const ibv_sge& piece : std::exchange(send.pieces, {}))
                std::ranges::copy(bytes_at(piece), std::back_inserter(send.inline_data));
        enqueue(mock(qp), std::move(send));
    }
    ring_doorbell(mock(qp));
    if (request == nullptr) return 0;
    *refused = request;
    return adapter().post_error;
}

int post_recv(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** refused) {
    expect(qp->state != IBV_QPS_RESET, "a receive was posted in Reset");
    for (size_t count = 0; request != nullptr && count < adapter().post_limit;
         request = request->next, ++count)
        mock(qp).receives.push_back(
            {request->wr_id, {request->sg_list, request->sg_list + request->num_sge}});
    expect(mock(qp).receives.size() <= mock(qp).limits.max_recv_wr, "a receive queue overflowed");
    if (request == nullptr) return 0;
    *refused = request;
    return ENOMEM;
}

int next_poll(ibv_cq_ex* queue) {
    MockCq& cq = mock(queue);
    if (cq.entries.empty()) return ENOENT;
    cq.current = cq.entries.front();
    cq.entries.pop_front();
    cq.status = cq.current.status;
    cq.wr_id = cq.current.wr_id;
    return 0;
}

}  // namespace

void run_sends(MockQp& qp) {
    if (adapter().removed) return;
    // An RC send always completes, and goes nowhere.
    const bool connected = qp.qp_base.qp_type == IBV_QPT_RC;
    for (const MockQp::Send& send : std::exchange(qp.sends, {})) {
        ibv_wc entry{.wr_id = send.request.wr_id, .qp_num = qp.qp_base.qp_num};
        if (qp.qp_base.state != IBV_QPS_RTS) {
            entry.status = IBV_WC_WR_FLUSH_ERR;
        } else if (adapter().sends_until_failure-- == 0) {
            entry.status = IBV_WC_LOC_QP_OP_ERR;
            qp.qp_base.state = IBV_QPS_SQE;
        } else if (connected) {
            for (const ibv_sge& piece : send.pieces) checked(piece);
        } else {
            deliver(qp, send);
        }
        if (connected || entry.status != IBV_WC_SUCCESS || (send.request.send_flags & IBV_SEND_SIGNALED) != 0)
            complete(qp.qp_base.send_cq, entry);
    }
}

void install_data_path(ibv_context_ops& calls) {
    calls.post_send = post_send;
    calls.post_recv = post_recv;
    calls.poll_cq = [](ibv_cq* cq, int most, ibv_wc* entries) {
        int count = 0;
        for (; count < most && next_poll(&mock(cq)) == 0; ++count) entries[count] = mock(cq).current;
        return count;
    };
    calls.req_notify_cq = [](ibv_cq* cq, int) {
        ++adapter().calls.arms;
        mock(cq).armed = true;
        return 0;
    };
}

void install_extended_calls(MockQp& qp) {
    qp.wr_start = [](ibv_qp_ex* self) { mock(self).building.clear(); };
    qp.wr_send = [](ibv_qp_ex* self) {
        mock(self).building.push_back({{.wr_id = self->wr_id, .send_flags = self->wr_flags}});
    };
    qp.wr_set_ud_addr = [](ibv_qp_ex* self, ibv_ah* address, uint32_t qpn, uint32_t qkey) {
        mock(self).building.back().request.wr.ud = {address, qpn, qkey};
    };
    qp.wr_set_sge_list = [](ibv_qp_ex* self, size_t count, const ibv_sge* pieces) {
        mock(self).building.back().pieces.assign(pieces, pieces + count);
    };
    qp.wr_set_inline_data_list = [](ibv_qp_ex* self, size_t count, const ibv_data_buf* buffers) {
        for (const ibv_data_buf& buffer : std::span{buffers, count})
            std::copy_n(static_cast<uint8_t*>(buffer.addr), buffer.length,
                        std::back_inserter(mock(self).building.back().inline_data));
    };
    qp.wr_complete = [](ibv_qp_ex* self) {
        if (mock(self).building.size() > adapter().post_limit) return adapter().post_error;
        ++adapter().calls.extended_posts;
        for (MockQp::Send& send : mock(self).building) enqueue(mock(self), std::move(send));
        ring_doorbell(mock(self));
        return 0;
    };
}

void install_extended_calls(MockCq& cq) {
    cq.start_poll = [](ibv_cq_ex* self, ibv_poll_cq_attr*) {
        expect(!mock(self).polling, "a poll was not ended");
        ++adapter().calls.extended_polls;
        const int result = next_poll(self);
        mock(self).polling = result == 0;
        return result;
    };
    cq.next_poll = next_poll;
    cq.end_poll = [](ibv_cq_ex* self) { expect(std::exchange(mock(self).polling, false), "ended no poll"); };
    cq.read_byte_len = [](ibv_cq_ex* self) { return mock(self).current.byte_len; };
    cq.read_wc_flags = [](ibv_cq_ex* self) { return mock(self).current.wc_flags; };
    cq.read_slid = [](ibv_cq_ex* self) { return uint32_t{mock(self).current.slid}; };
    cq.read_src_qp = [](ibv_cq_ex* self) { return mock(self).current.src_qp; };
}

}  // namespace ipath::test
