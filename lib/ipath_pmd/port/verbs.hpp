#pragma once

#include "ipath/core/dpdk.hpp"
#include "ipath/ipath_pmd/port/port.hpp"

// Classic verbs, with rdma-core's structures, on the software HCA or a real one. See doc/verbs-api.md.
//
// Objects are made, modified and destroyed by whoever holds the control loop's lock; a refusal is a
// SetupError. Calls marked "worker" take no lock and belong to the one thread that works their VerbsQueue.
// Destroy things in the reverse of the order in which they were made.
namespace ipath {

// Its handlers run on the control lcore. They may destroy the object, but not its queue or channel.
class EventSource : Pinned {
public:
    virtual ~EventSource() = default;

    Subscription on_event(std::function<void(ibv_event_type)> handler) {
        return events_.subscribe(std::move(handler));
    }
    // For the provider.
    void raise(ibv_event_type event) const { events_.emit(event); }

private:
    Signal<ibv_event_type> events_;
};

// Once it has been destroyed, no queue touches its memory.
class MemoryRegion : Pinned {
public:
    virtual ~MemoryRegion() = default;

    [[nodiscard]] virtual uint32_t lkey() const = 0;
    [[nodiscard]] virtual uint32_t rkey() const = 0;

    // Names some of its bytes for a work request.
    [[nodiscard]] ibv_sge piece(Bytes bytes) const {
        return {reinterpret_cast<uintptr_t>(bytes.data()), uint32_t(bytes.size()), lkey()};
    }
};

// It outlives the sends that use it.
class AddressHandle : Pinned {
public:
    virtual ~AddressHandle() = default;

    // For ibv_send_wr::wr.ud.ah, and nothing else.
    [[nodiscard]] virtual ibv_ah* get() = 0;
};

// Any queue of its port may use it.
class ProtectionDomain : Pinned {
public:
    virtual ~ProtectionDomain() = default;

    // `access` is of ibv_access_flags. Peers name the bytes by their virtual addresses.
    virtual std::unique_ptr<MemoryRegion> register_memory(MutableBytes memory, unsigned access) = 0;
    // Here and in modify(), a port_num is ignored: the port is the one that the object came from.
    virtual std::unique_ptr<AddressHandle> create_ah(const ibv_ah_attr& attributes) = 0;
};

// Raises IBV_EVENT_CQ_ERR when it overflows, after which it takes no more completions.
class CompletionQueue : public EventSource {
public:
    // Worker. Makes progress on its whole VerbsQueue, and returns the part of `room` that it filled.
    virtual std::span<ibv_wc> poll(std::span<ibv_wc> room) = 0;
};

// The post calls are ibv_post_send's and ibv_post_recv's: they take a chain of requests, and return 0, or
// else EINVAL or ENOMEM (the queue is full) with `bad` at the first request that they did not take.

class SharedReceiveQueue : public EventSource {
public:
    // Worker.
    virtual int post_recv(ibv_recv_wr* first, ibv_recv_wr** bad) = 0;

    // Raises IBV_EVENT_SRQ_LIMIT_REACHED, once, when fewer than `limit` requests are left.
    virtual void arm(uint32_t limit) = 0;
    [[nodiscard]] virtual ibv_srq_attr query() = 0;
};

// What a connection manager needs of a QP. Its events are IBV_EVENT_COMM_EST (the first packet, in RTR),
// SQ_DRAINED, QP_REQ_ERR, QP_ACCESS_ERR, QP_FATAL and QP_LAST_WQE_REACHED.
class QueuePairControl : public EventSource {
public:
    [[nodiscard]] virtual Qpn qpn() const = 0;
    [[nodiscard]] virtual ibv_qp_state state() = 0;

    // As ibv_modify_qp: `mask` is of ibv_qp_attr_mask. A refusal changes nothing. The way up to RTS, the
    // move to Error and destruction never disturb the worker; other changes and query() pause it briefly.
    virtual void modify(const ibv_qp_attr& attributes, int mask) = 0;
    [[nodiscard]] virtual ibv_qp_attr query() = 0;
};

class QueuePair : public QueuePairControl {
public:
    [[nodiscard]] virtual ibv_qp_type type() const = 0;

    // Worker.
    virtual int post_send(ibv_send_wr* first, ibv_send_wr** bad) = 0;
    virtual int post_recv(ibv_recv_wr* first, ibv_recv_wr** bad) = 0;
    // Worker. Sends and RDMA writes whose payloads are `packets`, one for each request, instead of sg_list.
    // They may be chained, and need no memory region. Those taken are freed when their requests complete.
    virtual int post_mbufs(ibv_send_wr* first, Burst packets, ibv_send_wr** bad) = 0;

    // A UD QP receives the group's packets while the result lives. Telling the SA is the caller's job.
    virtual Subscription attach(const Gid& mgid, Lid mlid) = 0;
};

struct QueuePairOptions {
    ibv_qp_type type = IBV_QPT_RC;
    // These three are of the VerbsQueue that makes the QP.
    CompletionQueue* send_cq = nullptr;
    CompletionQueue* recv_cq = nullptr;
    SharedReceiveQueue* srq = nullptr;
    ibv_qp_cap cap{.max_send_wr = 64, .max_recv_wr = 64, .max_send_sge = 1, .max_recv_sge = 1};
    bool signal_all = false;
    // The software HCA then raises IBV_EVENT_COMM_EST in RTS too, where an accepted QP waits for its RTU.
    bool reports_first_packet = false;
};

struct VerbsLimits {
    uint32_t qps;
    uint32_t work_requests;
    uint32_t sges;
    uint32_t completions;
    uint8_t rd_atomic;  // Reads and atomics under way on one QP, in each direction.
};

// One worker's share of a port. On the software HCA, that worker's polls and posts run the transport, so a
// queue must be polled for its peers to be answered.
class VerbsQueue : Pinned {
public:
    virtual ~VerbsQueue() = default;

    [[nodiscard]] virtual VerbsLimits limits() const = 0;
    virtual std::unique_ptr<CompletionQueue> create_cq(uint32_t entries) = 0;
    virtual std::unique_ptr<SharedReceiveQueue> create_srq(ProtectionDomain& domain,
                                                           const ibv_srq_attr& attributes) = 0;
    virtual std::unique_ptr<QueuePair> create_qp(ProtectionDomain& domain,
                                                 const QueuePairOptions& options) = 0;

    // Adds its drops, as rx_drop_NAME and tx_drop_NAME, and its retransmissions and NAKs.
    virtual void report(Tally& tally) const = 0;
};

// What two ends agree on when they connect without a connection manager.
struct QueuePairSettings {
    ibv_ah_attr address{};
    Qpn remote_qpn{};
    Psn send_psn;
    Psn receive_psn;
    ibv_mtu mtu = IBV_MTU_1024;
    uint16_t pkey_index = 0;
    Qkey qkey{};          // For UD, which uses only this, pkey_index and send_psn.
    unsigned access = 0;  // What the peer may do.
    uint8_t rd_atomic = 16;
    uint8_t timeout = 17;  // 537 ms.
    uint8_t retry_cnt = 7;
    uint8_t rnr_retry = 7;
    uint8_t min_rnr_timer = 12;  // 0.64 ms.
};

// Takes a QP from Reset through Init and RTR, as far as `until`.
void bring_up(QueuePairControl& qp, ibv_qp_type type, const QueuePairSettings& settings,
              ibv_qp_state until = IBV_QPS_RTS);

ibv_ah_attr to_ah_attr(const AddressVector& path, const PortAttributes& port);

// The first 40 bytes of a UD receive: the GRH, which on RoCE is the IPv6 header, or 20 zeros and the IPv4
// header.
using NetworkHeader = std::array<uint8_t, sizeof(Grh)>;
NetworkHeader network_header_of(const Grh& grh, const PortAttributes& port);
// The way back to the sender of a UD receive, as ibv_init_ah_from_wc finds it.
ibv_ah_attr reply_address(const ibv_wc& received, const NetworkHeader& header, const PortAttributes& port);

}  // namespace ipath
