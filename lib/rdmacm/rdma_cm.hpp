#pragma once

#include <unordered_map>

#include "ipath/ipath_pmd/port/verbs.hpp"
#include "ipath/rdmacm/provider.hpp"

// The RDMA CM, for any lcore. See doc/rdma-cm.md.
//
// No call waits: each goes to the control lcore by a ring, and is carried out in order. So what librdmacm
// would return as -1 and errno comes back as an event whose `failed_call` is set. The id is then as it was
// before that call, and the calls on it that were made before the event was read are left undone.
namespace rdmacm {

class EventChannel;
class Id;
namespace rdma_cm {
class Agent;
class Crossing;
struct Letter;
}  // namespace rdma_cm

struct Event : EventData {
    Id* id = nullptr;  // For CONNECT_REQUEST, the listener.
    // For CONNECT_REQUEST, the new id. Letting it go unanswered rejects the request.
    std::unique_ptr<Id> request;
    // Such as "bind_addr". `event` is then the error event nearest in kind, and `why` has cause and remedy.
    const char* failed_call = nullptr;
    std::string why;

    // Whether something has gone wrong, as opposed to having happened or ended.
    [[nodiscard]] bool is_error() const;
};

// One line for a person: the event's name and, for an error, its cause.
std::string to_string(const Event& event);

// It belongs to its channel's lcore, and ends before the channel does. It may end in any state: the peer is
// told, its QP is destroyed, and no more events come for it.
class Id : ipath::Pinned {
public:
    static constexpr int max_backlog = 65536;

    ~Id();

    void set_option(Option option, uint8_t value);
    void bind_addr(const Address& address);
    // Requests past `backlog` unread ones are rejected. 0 means max_backlog.
    void listen(int backlog = 0);
    void resolve_addr(const std::optional<Address>& source, const Address& destination,
                      ipath::Duration timeout);
    void resolve_route(ipath::Duration timeout);
    // Instead of resolve_route(). ROUTE_RESOLVED follows.
    void set_paths(const Path& primary, const std::optional<Path>& alternate = {});

    // A QP that the CM takes through its states. `queue` is of port(), and worked by this lcore. It, the
    // domain and the CQs outlive the QP, which is gone once the channel has settled after the id's end.
    void create_qp(ipath::VerbsQueue& queue, ipath::ProtectionDomain& domain,
                   ipath::QueuePairOptions options);
    void destroy_qp();
    // As QueuePair::post_recv for one buffer, but at any time after create_qp(): later calls wait for it.
    int post_recv(uint64_t wr_id, const ibv_sge& buffer);

    void connect(ConnParam parameters = {});
    void accept(ConnParam parameters = {});
    void reject(std::vector<uint8_t> private_data = {});
    // Answers CONNECT_RESPONSE.
    void establish();
    // For a QP that the caller manages, on its IBV_EVENT_COMM_EST.
    void notify();
    void disconnect();
    void join_multicast(const ipath::inet::IpAddress& group,
                        JoinRequest::Role role = JoinRequest::Role::full);
    void leave_multicast(const ipath::inet::IpAddress& group);

    // These are as of the channel's last poll().
    [[nodiscard]] const Address& local_addr() const { return binding_.local; }
    [[nodiscard]] const Address& peer_addr() const { return binding_.peer; }
    [[nodiscard]] ipath::Port* port() const { return binding_.port; }
    [[nodiscard]] ipath::QueuePair* qp() const { return qp_; }
    // For a QP that the caller manages: Init once there is a route, RTR and RTS with CONNECT_REQUEST or
    // CONNECT_RESPONSE; a datagram id has all three with its device.
    [[nodiscard]] std::optional<Transition> init_qp_attr(ibv_qp_state state) const;

    void* context = nullptr;

private:
    friend class EventChannel;
    friend struct rdma_cm::Letter;
    struct Binding {
        Address local;
        Address peer;
        ipath::Port* port = nullptr;
    };
    using Action = std::function<void(rdma_cm::Agent&)>;

    Id(EventChannel& channel, uint64_t number);
    void call(const char* name, rdma_cm_event_type error, Action action);
    void take_qp(ipath::QueuePair* qp);

    EventChannel& channel_;
    uint64_t number_;
    uint32_t failures_read_ = 0;
    uint32_t qps_asked_for_ = 0;
    bool awaits_qp_ = false;
    Binding binding_;
    ipath::QueuePair* qp_ = nullptr;
    std::vector<Transition> transitions_;
    std::vector<std::pair<uint64_t, ibv_sge>> early_receives_;
    std::vector<std::function<void()>> held_calls_;
};

// One lcore's ring of commands to the control lcore, and its ring of events back. Neither ever loses one.
// Making it, ending it and sync() take the control loop's lock; nothing else does.
class EventChannel : ipath::Pinned {
public:
    explicit EventChannel(Provider& provider);
    ~EventChannel();

    std::unique_ptr<Id> create_id(rdma_port_space space = RDMA_PS_TCP);
    // The next event, if there is one. Call it regularly, as it also keeps the commands moving.
    std::optional<Event> poll();

    // Whether control has carried out every call so far, and poll() has seen all that came of them at once.
    [[nodiscard]] bool settled() const;
    // Carries out every call so far, now. For set-up and teardown.
    void sync();

private:
    friend class Id;
    std::optional<Event> read(rdma_cm::Letter& letter);

    std::unique_ptr<rdma_cm::Crossing> crossing_;
    std::unordered_map<uint64_t, Id*> ids_;
    uint64_t next_number_ = 0;
};

}  // namespace rdmacm
