#include "ipath/ipath_pmd/transport/verbs_qp.hpp"

// Work requests are checked and copied here. Keys are checked when they are used.
namespace ipath {
namespace {

struct Kind {
    Operation operation;
    uint8_t flags;
};

// By ibv_wr_opcode.
constexpr std::array<Kind, IBV_WR_ATOMIC_FETCH_AND_ADD + 1> kinds{{
    {Operation::write_first, 0},
    {Operation::write_first, SendWork::has_immediate | SendWork::takes_receive},
    {Operation::send_first, SendWork::takes_receive},
    {Operation::send_first, SendWork::has_immediate | SendWork::takes_receive},
    {Operation::read_request, SendWork::fetches},
    {Operation::compare_swap, SendWork::fetches},
    {Operation::fetch_add, SendWork::fetches},
}};

constexpr unsigned option_flags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED;
static_assert(int{SendWork::fenced} == IBV_SEND_FENCE && int{SendWork::signalled} == IBV_SEND_SIGNALED &&
              int{SendWork::solicited} == IBV_SEND_SOLICITED);

}  // namespace

[[gnu::always_inline]] inline bool VerbsQp::describe(const ibv_send_wr& request, PostedWork& work) const {
    if (size_t(request.opcode) >= kinds.size()) return false;
    const Kind kind = kinds[request.opcode];
    work.id = request.wr_id;
    work.immediate = request.imm_data;
    work.operation = kind.operation;
    work.flags = uint8_t(kind.flags | (request.send_flags & option_flags) | always_flags_);
    if (service() == Service::ud) {
        work.address_handle = request.wr.ud.ah;
        work.remote_key = request.wr.ud.remote_qkey;
        work.remote_qpn = Qpn{request.wr.ud.remote_qpn};
        return kind.operation == Operation::send_first && request.wr.ud.ah != nullptr &&
               work.remote_qpn <= Qpn::multicast;
    }
    if (kind.operation == Operation::send_first) [[likely]]
        return true;

    if (!work.is(SendWork::takes_receive)) work.flags &= ~SendWork::solicited;
    const bool is_atomic = kind.operation > Operation::read_request;
    work.remote_address = is_atomic ? request.wr.atomic.remote_addr : request.wr.rdma.remote_addr;
    work.remote_key = is_atomic ? request.wr.atomic.rkey : request.wr.rdma.rkey;
    return is_reliable() || !work.is(SendWork::fetches);
}

[[gnu::always_inline]] inline bool VerbsQp::add_pieces(const ibv_send_wr& request, PostedWork& work) const {
    const Pieces pieces{request.sg_list, uint32_t(request.num_sge)};
    if (pieces.size() > cap_.max_send_sge) return false;
    const uint64_t length = pieces.size() == 1 ? pieces[0].length : size_of(pieces);
    work.packet = nullptr;
    work.length = uint32_t(length);

    if ((request.send_flags & IBV_SEND_INLINE) != 0) {
        if (length > cap_.max_inline_data || work.is(SendWork::fetches)) return false;
        work.flags |= SendWork::is_inline;
        work.piece_count = 0;
        if (pieces.size() == 1 && length > 0)
            return copy_payload(work.tail(), bytes_at(pieces[0].addr), length), true;
        return gather(pieces, 0, {work.tail(), length}), true;
    }
    work.piece_count = uint8_t(pieces.size());
    if (work.operation > Operation::read_request) [[unlikely]] {
        if (pieces.size() != 1 || length != sizeof(uint64_t)) return false;
        const auto& atomic = request.wr.atomic;
        store(work.tail(), work.operation == Operation::fetch_add
                               ? PostedWork::Atomic{pieces[0], atomic.compare_add, 0}
                               : PostedWork::Atomic{pieces[0], atomic.swap, atomic.compare_add});
    } else if (length == 0) {
        work.piece_count = 0;
    } else if (pieces.size() == 1) {
        store(work.tail(), pieces[0]);
    } else {
        std::memcpy(work.tail(), pieces.data(), pieces.size_bytes());
    }
    return length <= max_message;
}

template <class AddPayload>
int VerbsQp::post(ibv_send_wr* request, ibv_send_wr** bad, AddPayload add_payload) {
    WorkRing<SendWork>& queue = requester().queue();
    const uint32_t limit = queue.done() + queue.capacity();
    uint32_t index = queue.posted();
    int error = 0;
    if (state() < IBV_QPS_RTS) return *bad = request, EINVAL;
    for (; request != nullptr; request = request->next, ++index) {
        if (index == limit) [[unlikely]] {
            error = ENOMEM;
            break;
        }
        if (PostedWork& work = as_posted(queue[index]);
            !describe(*request, work) || !add_payload(*request, work)) [[unlikely]] {
            error = EINVAL;
            break;
        }
    }
    queue.post_until(index);
    if (error != 0) *bad = request;
    return error;
}

int VerbsQp::post_send(ibv_send_wr* request, ibv_send_wr** bad) {
    return post(request, bad,
                [this](const ibv_send_wr& one, PostedWork& work) { return add_pieces(one, work); });
}

int VerbsQp::post_mbufs(ibv_send_wr* request, Burst packets, ibv_send_wr** bad) {
    return post(request, bad, [&](const ibv_send_wr&, PostedWork& work) {
        if (packets.empty() || work.is(SendWork::fetches) || !is_whole(packets.front())) return false;
        work.packet = packets.front();
        work.length = work.packet->pkt_len;
        work.piece_count = 0;
        packets = packets.subspan(1);
        return work.length <= max_message;
    });
}

int VerbsQp::post_recv(ibv_recv_wr* request, ibv_recv_wr** bad) {
    if (srq_ || state() == IBV_QPS_RESET) return *bad = request, EINVAL;
    const int error = own_receives_.post(request, bad);
    if (state() == IBV_QPS_ERR) [[unlikely]]
        ring();
    return error;
}

}  // namespace ipath
