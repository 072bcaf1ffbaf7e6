#include "ipath/ipath_pmd/verbs/classic_verbs.hpp"

#include "ipath/ipath_pmd/transport/qp_attributes.hpp"

namespace ipath::verbs {
namespace {

class DeviceRegion final : public MemoryRegion {
public:
    explicit DeviceRegion(Handle<ibv_mr> region) : region_{std::move(region)} {}
    [[nodiscard]] uint32_t lkey() const override { return region_->lkey; }
    [[nodiscard]] uint32_t rkey() const override { return region_->rkey; }

private:
    Handle<ibv_mr> region_;
};

class DeviceAddress final : public AddressHandle {
public:
    explicit DeviceAddress(Handle<ibv_ah> address) : address_{std::move(address)} {}
    ibv_ah* get() override { return address_.get(); }

private:
    Handle<ibv_ah> address_;
};

class DeviceDomain final : public ProtectionDomain {
public:
    explicit DeviceDomain(const DevicePort& port)
        : port_{port},
          domain_{port.made(ibv_alloc_pd(port.device->context()), "allocate a protection domain")},
          pools_{*port.device, get()} {}

    std::unique_ptr<MemoryRegion> register_memory(MutableBytes memory, unsigned access) override {
        return std::make_unique<DeviceRegion>(port_.device->register_memory(memory, access, get()));
    }
    std::unique_ptr<AddressHandle> create_ah(const ibv_ah_attr& attributes) override {
        ibv_ah_attr here = attributes;
        here.port_num = port_.number;
        return std::make_unique<DeviceAddress>(
            port_.made(ibv_create_ah(get(), &here), "create an address handle"));
    }

    [[nodiscard]] ibv_pd* get() const { return domain_.get(); }
    PoolRegistry& pools() { return pools_; }

private:
    DevicePort port_;
    Handle<ibv_pd> domain_;
    PoolRegistry pools_;
};

template <class Ours, class Interface>
Ours& as(Interface* object, const char* name) {
    auto* ours = dynamic_cast<Ours*>(object);
    if (ours == nullptr)
        throw SetupError{std::string{name} + " is missing, or another port's", "make it on this one"};
    return *ours;
}

// The gate guards only the mbufs that sends hold: libibverbs has locks of its own for the rest.
class DeviceQueue final : public VerbsQueue {
public:
    explicit DeviceQueue(const DevicePort& port)
        : port_{port}, events_{*port.device}, gate_{port.device->loop().readers()} {}

    [[nodiscard]] VerbsLimits limits() const override {
        const ibv_device_attr& all = port_.device->limits();
        return {uint32_t(all.max_qp), uint32_t(all.max_qp_wr), uint32_t(all.max_sge), uint32_t(all.max_cqe),
                uint8_t(std::min({all.max_qp_rd_atom, all.max_qp_init_rd_atom, UINT8_MAX}))};
    }
    std::unique_ptr<ipath::CompletionQueue> create_cq(uint32_t entries) override;
    std::unique_ptr<SharedReceiveQueue> create_srq(ProtectionDomain& domain,
                                                   const ibv_srq_attr& attributes) override;
    std::unique_ptr<QueuePair> create_qp(ProtectionDomain& domain, const QueuePairOptions& options) override;
    // The adapter's own counters are in sysfs.
    void report(Tally& /*tally*/) const override {}

    [[nodiscard]] const DevicePort& port() const { return port_; }
    Gate& gate() { return gate_; }
    Subscription route(const void* object, EventSource& to) {
        return events_.route(object, [&to](ibv_event_type event) { to.raise(event); });
    }

private:
    DevicePort port_;
    EventRouter events_;
    Gate gate_;
};

class DeviceCq final : public ipath::CompletionQueue {
public:
    DeviceCq(DeviceQueue& queue, uint32_t entries)
        : gate_{queue.gate()},
          held_{std::min(entries, most_held)},
          cq_{queue.port().made(
              ibv_create_cq(queue.port().device->context(), int(entries), nullptr, nullptr, 0),
              "create a completion queue")},
          events_{queue.route(get(), *this)} {}

    std::span<ibv_wc> poll(std::span<ibv_wc> room) override {
        const Gate::Pass pass{gate_};
        if (!pass) return {};
        size_t kept = 0;
        for (ibv_wc& entry : room.first(std::max(ibv_poll_cq(get(), int(room.size()), room.data()), 0))) {
            if (held_.has_issued(entry.wr_id)) {
                const auto slot = held_.release(entry);
                if (!slot || (!slot->owner_signalled && entry.status == IBV_WC_SUCCESS)) continue;
                entry.wr_id = slot->owner_id;
            }
            room[kept++] = entry;
        }
        return room.first(kept);
    }

    [[nodiscard]] ibv_cq* get() const { return cq_.get(); }
    HeldPackets& held() { return held_; }

private:
    static constexpr uint32_t most_held = 8192;

    Gate& gate_;
    HeldPackets held_;
    Handle<ibv_cq> cq_;
    Subscription events_;
};

class DeviceSrq final : public SharedReceiveQueue {
public:
    DeviceSrq(DeviceQueue& queue, ibv_pd* domain, ibv_srq_init_attr creation)
        : port_{queue.port()},
          srq_{port_.made(ibv_create_srq(domain, &creation), "create a shared receive queue")},
          events_{queue.route(get(), *this)} {}

    int post_recv(ibv_recv_wr* first, ibv_recv_wr** bad) override {
        return ibv_post_srq_recv(get(), first, bad);
    }
    void arm(uint32_t limit) override {
        ibv_srq_attr attributes{.srq_limit = limit};
        if (const int code = ibv_modify_srq(get(), &attributes, IBV_SRQ_LIMIT))
            throw port_.device->refusal(code, "arm a shared receive queue");
    }
    ibv_srq_attr query() override {
        ibv_srq_attr attributes{};
        if (const int code = ibv_query_srq(get(), &attributes))
            throw port_.device->refusal(code, "query a shared receive queue");
        return attributes;
    }

    [[nodiscard]] ibv_srq* get() const { return srq_.get(); }

private:
    const DevicePort& port_;
    Handle<ibv_srq> srq_;
    Subscription events_;
};

class DeviceQp final : public QueuePair {
public:
    DeviceQp(DeviceQueue& queue, DeviceDomain& domain, DeviceCq& send_cq, ibv_qp_init_attr creation)
        : queue_{queue},
          pools_{domain.pools()},
          held_{send_cq.held()},
          qp_{queue.port().made(ibv_create_qp(domain.get(), &creation), "create a QP")},
          number_{qp_->qp_num},
          signals_all_{creation.sq_sig_all != 0},
          pieces_(creation.cap.max_send_sge),
          events_{queue.route(qp_.get(), *this)} {}
    ~DeviceQp() override {
        qp_.reset();
        free_mbufs();
    }

    [[nodiscard]] Qpn qpn() const override { return Qpn{number_}; }
    [[nodiscard]] ibv_qp_type type() const override { return qp_->qp_type; }
    ibv_qp_state state() override { return query().qp_state; }
    ibv_qp_attr query() override { return query_qp(queue_.port(), qp_.get()); }
    void modify(const ibv_qp_attr& attributes, int mask) override {
        modify_qp(queue_.port(), qp_.get(), attributes, mask);
        if ((mask & IBV_QP_STATE) != 0 && attributes.qp_state == IBV_QPS_RESET) free_mbufs();
    }

    int post_send(ibv_send_wr* first, ibv_send_wr** bad) override {
        return ibv_post_send(qp_.get(), first, bad);
    }
    int post_recv(ibv_recv_wr* first, ibv_recv_wr** bad) override {
        return ibv_post_recv(qp_.get(), first, bad);
    }
    int post_mbufs(ibv_send_wr* request, Burst packets, ibv_send_wr** bad) override {
        const Gate::Pass pass{queue_.gate()};
        if (!pass) return *bad = request, EAGAIN;
        for (; request != nullptr; request = request->next, packets = packets.subspan(1))
            if (const int error = packets.empty() ? EINVAL : post_mbuf(*request, packets.front()))
                return *bad = request, error;
        return 0;
    }

    Subscription attach(const Gid& mgid, Lid mlid) override {
        const auto group = load<ibv_gid>(&mgid);
        if (const int code = ibv_attach_mcast(qp_.get(), &group, raw(mlid)))
            throw queue_.port().device->refusal(code, "attach a QP to " + to_string(mgid));
        return Subscription{[this, group, mlid] { ibv_detach_mcast(qp_.get(), &group, raw(mlid)); }};
    }

private:
    int post_mbuf(ibv_send_wr request, rte_mbuf* packet) {
        if (request.opcode >= IBV_WR_RDMA_READ) return EINVAL;
        if (held_.is_full()) return ENOMEM;
        const auto count = describe_chain(pools_, packet, 0, pieces_);
        if (!count) return count.error();
        has_sent_mbufs_.store(true, std::memory_order_relaxed);
        request.wr_id = held_.hold(
            {packet, request.wr_id, number_, signals_all_ || (request.send_flags & IBV_SEND_SIGNALED) != 0});
        request.next = nullptr;
        request.sg_list = pieces_.data();
        request.num_sge = *count;
        request.send_flags = (request.send_flags | IBV_SEND_SIGNALED) & ~unsigned{IBV_SEND_INLINE};
        ibv_send_wr* refused = nullptr;
        const int error = ibv_post_send(qp_.get(), &request, &refused);
        if (error != 0) held_.take_back(request.wr_id);
        return error;
    }

    void free_mbufs() {
        if (!has_sent_mbufs_.exchange(false)) return;
        const Gate::Claim claim{queue_.gate()};
        held_.release_all(number_);
    }

    DeviceQueue& queue_;
    PoolRegistry& pools_;
    HeldPackets& held_;
    Handle<ibv_qp> qp_;
    uint32_t number_;
    bool signals_all_;
    std::atomic<bool> has_sent_mbufs_{false};
    std::vector<ibv_sge> pieces_;
    Subscription events_;
};

std::unique_ptr<ipath::CompletionQueue> DeviceQueue::create_cq(uint32_t entries) {
    check_limit("the number of CQ entries", entries, limits().completions);
    return std::make_unique<DeviceCq>(*this, entries);
}

std::unique_ptr<SharedReceiveQueue> DeviceQueue::create_srq(ProtectionDomain& domain,
                                                            const ibv_srq_attr& attributes) {
    check_limit("max_wr", attributes.max_wr, port_.device->limits().max_srq_wr);
    check_limit("max_sge", attributes.max_sge, port_.device->limits().max_srq_sge);
    return std::make_unique<DeviceSrq>(*this, as<DeviceDomain>(&domain, "the protection domain").get(),
                                       ibv_srq_init_attr{.attr = {attributes.max_wr, attributes.max_sge, 0}});
}

std::unique_ptr<QueuePair> DeviceQueue::create_qp(ProtectionDomain& domain, const QueuePairOptions& options) {
    check_capacities(options.cap, limits());
    auto& send_cq = as<DeviceCq>(options.send_cq, "send_cq");
    return std::make_unique<DeviceQp>(
        *this, as<DeviceDomain>(&domain, "the protection domain"), send_cq,
        ibv_qp_init_attr{.send_cq = send_cq.get(),
                         .recv_cq = as<DeviceCq>(options.recv_cq, "recv_cq").get(),
                         .srq = options.srq == nullptr ? nullptr : as<DeviceSrq>(options.srq, "srq").get(),
                         .cap = options.cap,
                         .qp_type = options.type,
                         .sq_sig_all = int(options.signal_all)});
}

}  // namespace

std::unique_ptr<ProtectionDomain> open_domain(const DevicePort& port) {
    return std::make_unique<DeviceDomain>(port);
}
std::unique_ptr<VerbsQueue> open_queue(const DevicePort& port) { return std::make_unique<DeviceQueue>(port); }

}  // namespace ipath::verbs
