#include <map>

#include "ipath/core/error.hpp"
#include "ipath/ipath_pmd/transport/soft_domain.hpp"
#include "ipath/ipath_pmd/transport/verbs_qp.hpp"

// Classic verbs on the software HCA: the handles, and the bursts that their polls and posts run.
namespace ipath {
namespace {

constexpr VerbsLimits soft_limits{.qps = Engine::max_qps,
                                  .work_requests = 32768,
                                  .sges = 32,
                                  .completions = 1U << 22,
                                  .rd_atomic = max_rd_atomic};
constexpr uint32_t max_inline_data = 1024;
constexpr size_t max_attachments = 16384;
// The most packets of one kind that a poll hears, however many completions it has room for.
constexpr size_t longest_run = 4 * max_burst;

class SoftQueue final : public VerbsQueue {
public:
    explicit SoftQueue(SoftPort& port)
        : port_{port},
          gate_{port.loop().readers()},
          engine_{port, gate_, {.requests = true, .responses = true, .datagrams = true}, [this] {
                      run(max_burst);
                  }} {}

    [[nodiscard]] VerbsLimits limits() const override { return soft_limits; }
    std::unique_ptr<CompletionQueue> create_cq(uint32_t entries) override;
    std::unique_ptr<SharedReceiveQueue> create_srq(ProtectionDomain& domain,
                                                   const ibv_srq_attr& attributes) override;
    std::unique_ptr<QueuePair> create_qp(ProtectionDomain& domain, const QueuePairOptions& options) override;
    void report(Tally& tally) const override { engine_.report(tally); }

    std::span<ibv_wc> poll(CompletionRing& ring, std::span<ibv_wc> room) {
        const Gate::Pass pass{gate_};
        if (!pass) return {};
        if (ring.size() < room.size() || room.empty()) run(std::clamp(room.size(), max_burst, longest_run));
        return ring.pop(room);
    }

    // After a post, which therefore never fails because control has the queue.
    void kick(Qp& qp) {
        const Gate::Pass pass{gate_};
        if (!pass || !qp.may_send()) [[unlikely]]
            return qp.ring();
        engine_.begin();
        engine_.wake_requester(qp);
        engine_.send_requests();
        engine_.end();
    }

    Subscription attach(Qpn qpn, const Gid& mgid) {
        check_limit("the number of multicast attachments", attachments_ + 1, max_attachments);
        const Gate::Claim claim{gate_};
        ++groups_[mgid][qpn];
        ++attachments_;
        return Subscription{[this, qpn, mgid] {
            const Gate::Claim again{gate_};
            --attachments_;
            auto& members = groups_.at(mgid);
            if (--members.at(qpn) == 0) members.erase(qpn);
            if (members.empty()) groups_.erase(mgid);
        }};
    }

private:
    // Hears up to `budget` requests, which share an acknowledgement, and as many datagrams.
    void run(uint32_t budget) {
        engine_.begin();
        if (engine_.requests().poll()) hear_requests(budget);
        if (engine_.datagrams().poll()) hear_datagrams(budget);
        engine_.send_responses();
        engine_.hear_responses();
        engine_.send_requests();
        engine_.end();
    }

    [[gnu::noinline]] void hear_requests(uint32_t budget) {
        engine_.requests().drain([&](Bytes packet, Followers& followers) {
            const uint32_t count = load<Lrh>(packet.data()).next() == NextHeader::grh
                                       ? hear_usual<true>(packet, followers, budget)
                                       : hear_usual<false>(packet, followers, budget);
            if (count == 0) [[unlikely]]
                hear_unusual(packet);
            budget -= std::max(count, 1U);
            return budget > 0 ? Verdict::more : Verdict::enough;
        });
    }

    template <bool global>
    [[gnu::flatten]] uint32_t hear_usual(Bytes packet, Followers& followers, uint32_t most) {
        const auto usual = engine_.match_usual<global>(packet);
        if (usual.qp == nullptr) return 0;
        return static_cast<VerbsQp*>(usual.qp)->receive_usual<global>(usual, packet.data(), followers, most);
    }

    [[gnu::noinline]] void hear_unusual(Bytes bytes) {
        if (const auto packet = engine_.parse(bytes, Plane::request))
            if (Qp* qp = engine_.admit(*packet)) static_cast<VerbsQp*>(qp)->receive_request(*packet);
    }

    void hear_datagrams(uint32_t budget) {
        engine_.datagrams().drain([&](Bytes bytes) {
            if (const auto packet = engine_.parse(bytes, Plane::datagram)) {
                if (packet->bth.dest_qp.get() == Qpn::multicast) {
                    hear_multicast(*packet);
                } else if (Qp* qp = engine_.addressee(*packet)) {
                    static_cast<VerbsQp*>(qp)->receive_datagram(*packet);
                }
            }
            return --budget > 0 ? Verdict::more : Verdict::enough;
        });
    }

    void hear_multicast(const PacketView& packet) {
        const auto group = packet.grh ? groups_.find(packet.grh->dgid) : groups_.end();
        if (group == groups_.end()) return engine_.count(TransportEvent::rx_multicast_filtered);
        for (const auto& [qpn, count] : group->second)
            if (Qp* qp = engine_.find(qpn); qp != nullptr && engine_.accepts(*qp, packet))
                static_cast<VerbsQp*>(qp)->receive_datagram(packet);
    }

    [[nodiscard]] std::shared_ptr<const Regions> regions_of(ProtectionDomain& domain) const;
    template <class Handle, class Interface>
    [[nodiscard]] auto part_of(Interface* handle, const char* name) const;

    SoftPort& port_;
    Gate gate_;
    Engine engine_;
    std::map<Gid, std::map<Qpn, unsigned>> groups_;
    size_t attachments_ = 0;
};

// A handle on something that QPs share.
template <class Interface, class Part>
class PartHandle : public Interface {
public:
    PartHandle(SoftQueue& queue, std::shared_ptr<Part> part) : queue_{queue}, part_{std::move(part)} {
        part_->handle = this;
    }
    ~PartHandle() override { part_->handle = nullptr; }

    [[nodiscard]] SoftQueue& queue() const { return queue_; }
    [[nodiscard]] const std::shared_ptr<Part>& part() const { return part_; }

private:
    SoftQueue& queue_;
    std::shared_ptr<Part> part_;
};

class SoftCq final : public PartHandle<CompletionQueue, SharedCompletions> {
public:
    using PartHandle::PartHandle;
    std::span<ibv_wc> poll(std::span<ibv_wc> room) override { return queue().poll(*part(), room); }
};

class SoftSrq final : public PartHandle<SharedReceiveQueue, SharedReceives> {
public:
    using PartHandle::PartHandle;
    int post_recv(ibv_recv_wr* first, ibv_recv_wr** bad) override { return part()->post(first, bad); }
    void arm(uint32_t limit) override {
        check_limit("srq_limit", limit, part()->capacity());
        part()->limit = limit;
    }
    ibv_srq_attr query() override { return {part()->capacity(), part()->max_pieces(), part()->limit}; }
};

class SoftQueuePair final : public QpHandle<QueuePair, VerbsQp> {
public:
    SoftQueuePair(SoftQueue& queue, ibv_qp_type type, std::unique_ptr<VerbsQp> core)
        : QpHandle{std::move(core)}, queue_{queue}, type_{type} {}

    [[nodiscard]] ibv_qp_type type() const override { return type_; }
    ibv_qp_attr query() override {
        ibv_qp_attr attributes = core().query();
        attributes.cap = core().cap();
        return attributes;
    }

    int post_send(ibv_send_wr* first, ibv_send_wr** bad) override {
        return kick(core().post_send(first, bad));
    }
    int post_mbufs(ibv_send_wr* first, Burst packets, ibv_send_wr** bad) override {
        return kick(core().post_mbufs(first, packets, bad));
    }
    int post_recv(ibv_recv_wr* first, ibv_recv_wr** bad) override { return core().post_recv(first, bad); }

    Subscription attach(const Gid& mgid, Lid /*mlid*/) override {
        if (type_ != IBV_QPT_UD) throw SetupError{"only a UD QP can join a group"};
        return queue_.attach(qpn(), mgid);
    }

private:
    int kick(int result) { return queue_.kick(core()), result; }

    SoftQueue& queue_;
    ibv_qp_type type_;
};

Service service_for(ibv_qp_type type) {
    if (type == IBV_QPT_RC) return Service::rc;
    if (type == IBV_QPT_UC) return Service::uc;
    if (type == IBV_QPT_UD) return Service::ud;
    throw SetupError{"the software HCA lacks this type of QP", "use IBV_QPT_RC, _UC or _UD", EOPNOTSUPP};
}

std::shared_ptr<const Regions> SoftQueue::regions_of(ProtectionDomain& domain) const {
    const auto* soft = dynamic_cast<SoftDomain*>(&domain);
    if (soft == nullptr || &soft->port() != &port_)
        throw SetupError{"the protection domain is another port's", "open one on " + port_.name()};
    return soft->regions();
}

template <class Handle, class Interface>
auto SoftQueue::part_of(Interface* handle, const char* name) const {
    const auto* soft = dynamic_cast<Handle*>(handle);
    if (soft == nullptr || &soft->queue() != this)
        throw SetupError{std::string{name} + " is missing, or another queue's",
                         "create it on the QP's own queue"};
    return soft->part();
}

std::unique_ptr<CompletionQueue> SoftQueue::create_cq(uint32_t entries) {
    if (entries == 0) throw SetupError{"a completion queue of no entries", "ask for at least one"};
    check_limit("the number of CQ entries", entries, soft_limits.completions);
    return std::make_unique<SoftCq>(*this, std::make_shared<SharedCompletions>(entries));
}

std::unique_ptr<SharedReceiveQueue> SoftQueue::create_srq(ProtectionDomain& domain,
                                                          const ibv_srq_attr& attributes) {
    check_limit("max_wr", attributes.max_wr, soft_limits.work_requests);
    check_limit("max_sge", attributes.max_sge, soft_limits.sges);
    return std::make_unique<SoftSrq>(
        *this, std::make_shared<SharedReceives>(regions_of(domain), attributes.max_wr, attributes.max_sge));
}

std::unique_ptr<QueuePair> SoftQueue::create_qp(ProtectionDomain& domain, const QueuePairOptions& options) {
    check_capacities(options.cap, soft_limits);
    check_limit("max_inline_data", options.cap.max_inline_data, max_inline_data);
    VerbsQp::Parts parts{regions_of(domain), part_of<SoftCq>(options.send_cq, "send_cq"),
                         part_of<SoftCq>(options.recv_cq, "recv_cq"),
                         options.srq == nullptr ? nullptr : part_of<SoftSrq>(options.srq, "srq")};
    return std::make_unique<SoftQueuePair>(
        *this, options.type,
        std::make_unique<VerbsQp>(engine_, service_for(options.type), options, std::move(parts)));
}

}  // namespace

std::unique_ptr<VerbsQueue> SoftPort::open_queue() { return std::make_unique<SoftQueue>(*this); }

}  // namespace ipath
