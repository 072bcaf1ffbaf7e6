#pragma once

#include <map>

#include "ipath/core/error.hpp"
#include "ipath/rdmacm/rdma_cm/crossing.hpp"

namespace rdmacm::rdma_cm {

// An id's half on the control lcore. It passes calls to the provider and events back, and takes the id's QP
// through the states that they call for.
class Agent : ipath::Pinned {
public:
    Agent(Crossing& crossing, uint64_t number, rdma_port_space space,
          std::unique_ptr<ProviderId> id = nullptr);

    void create(Provider& provider);
    void carry_out(const Command& command);

    // The calls that need more than the provider.
    ProviderId& id() { return *id_; }
    void bind_addr(const Address& address);
    void listen(int backlog);
    void create_qp(ipath::VerbsQueue& queue, ipath::ProtectionDomain& domain, ipath::QueuePairOptions options,
                   uint32_t serial);
    void destroy_qp();
    void connect(ConnParam parameters);
    void accept(ConnParam parameters);
    void establish();
    void disconnect();
    void join_multicast(const ipath::inet::IpAddress& group, JoinRequest::Role role);
    void leave_multicast(const ipath::inet::IpAddress& group);

private:
    struct Membership {
        JoinRequest::Role role;
        ipath::Subscription attached;
    };

    void listen_to_provider();
    void hear(EventData data, std::unique_ptr<ProviderId> request);
    void hear_request(EventData data, std::unique_ptr<ProviderId> request);
    void follow(EventData& data);
    void fail(const char* call, rdma_cm_event_type error, const ipath::SetupError& cause);
    [[nodiscard]] Transition step_to(ibv_qp_state state) const;
    void start_qp(const ConnParam& wanted);
    void abandon_connection();
    void stop_qp();
    void describe_qp(ConnParam& parameters) const;
    [[nodiscard]] Letter letter(std::optional<EventData> data = {}) const;

    Crossing& crossing_;
    uint64_t number_;
    rdma_port_space space_;
    uint32_t failures_ = 0;
    int backlog_ = 0;
    std::shared_ptr<std::atomic<int>> unread_requests_;
    std::unique_ptr<ProviderId> id_;
    std::unique_ptr<ipath::QueuePair> qp_;
    uint32_t qp_serial_ = 0;
    bool has_srq_ = false;
    uint8_t max_rd_atomic_ = 0;
    ipath::Subscription first_data_;
    std::map<ipath::inet::IpAddress, Membership> groups_;
};

}  // namespace rdmacm::rdma_cm
