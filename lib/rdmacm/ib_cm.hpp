#pragma once

#include "ipath/ipath_pmd/wire/cm_messages.hpp"
#include "ipath/rdmacm/sa_client.hpp"

// The InfiniBand connection manager, IBA chapter 12. It agrees on QP parameters and touches no QP.
//
// All of it belongs to the port's control loop. Callbacks never run inside one of these calls, nor after
// their object has ended, and may end it. The bytes that they are given last for the call. Too much private
// data, or a call in the wrong state, throws SetupError.
namespace rdmacm {

using ipath::cm::LookupStatus;
using ipath::cm::RejectReason;

// What one side says about its own QP. Times are exponents: 4.096 us * 2^n.
struct Offer {
    ipath::Qpn qpn{};
    ipath::Psn starting_psn;  // What it expects to receive.
    uint8_t responder_resources = 0;
    uint8_t initiator_depth = 0;
    uint8_t rnr_retries = 7;  // For the other side's QP.
    uint8_t ack_delay = 15;
    bool flow_control = false;
    bool srq = false;
    ipath::Bytes private_data;  // As received, the whole field, padded with zeros.
};

// How long each message waits for its answer, and how often it is repeated. The active side decides for both.
struct Patience {
    uint8_t response_timeout = 20;
    uint8_t retries = 15;
};

// Paths run from the port that holds the request, whichever side that is.
struct ConnectRequest {
    uint64_t service_id = 0;
    Path path{};
    std::optional<Path> alternate;
    ibv_qp_type type = IBV_QPT_RC;
    uint8_t retries = 7;  // For both QPs.
    Patience patience;
    Offer offer;  // The active side's.
};

struct CmEvent {
    enum class Kind : uint8_t {
        replied,               // Active side: ready the QP, then confirm() or reject().
        established,           // Passive side: the RTU came.
        rejected,              // Also of an established connection, whose other end gave up on the RTU.
        unreachable,           // Our REQ or REP was never answered.
        disconnect_requested,  // Drain the QP, then disconnect().
        disconnected,          // Our DREQ was answered, or never will be.
        timewait_exit,         // The QP may be used again.
    };

    Kind kind;
    Offer offer{};  // In full for `replied`, otherwise only the private data.
    RejectReason reason{};
    bool timed_out = false;  // For `disconnected`: the DREQ was never answered.
};

// Ending it in any state tells the other side, with a REJ, DREQ or DREP.
class Connection : ipath::Pinned {
public:
    using Handler = std::function<void(const CmEvent&)>;
    struct Transition {
        ibv_qp_attr attributes;
        int mask;
    };

    virtual ~Connection() = default;

    virtual void on_event(Handler handler) = 0;

    // Passive side, once its QP is ready to receive.
    virtual void accept(const Offer& offer) = 0;
    // Active side, after `replied`: sends the RTU.
    virtual void confirm() = 0;
    // Answers a request or a reply.
    virtual void reject(RejectReason reason = RejectReason::consumer, ipath::Bytes private_data = {}) = 0;
    // Passive side: data came before the RTU. Whether that established the connection; there is no event.
    virtual bool establish_by_data() = 0;
    // Starts a disconnection, or answers the other side's. Once one is under way it does nothing.
    virtual void disconnect() = 0;

    // What takes the QP to Init, RTR or RTS, on port 1. Before accept(), the passive side's resources are
    // what the request allows, and `starting_psn` is the one that it should offer.
    [[nodiscard]] virtual Transition transition_to(ibv_qp_state state) const = 0;
    [[nodiscard]] virtual ipath::Psn starting_psn() const = 0;
    // Whether a REQ or a REP has come, without which there is only Init.
    [[nodiscard]] virtual bool knows_peer() const = 0;
};

// Service ID resolution (SIDR): which UD QP serves a service.
struct LookupRequest {
    uint64_t service_id = 0;
    Path path{};  // On the passive side, only its address and P_Key.
    Patience patience;
    ipath::Bytes private_data;
};

struct LookupReply {
    LookupStatus status = LookupStatus::success;
    ipath::Qpn qpn{};
    ipath::Qkey qkey{};
    ipath::Bytes private_data;
};

// Ending it unanswered rejects the request.
class PendingLookup : ipath::Pinned {
public:
    virtual ~PendingLookup() = default;
    virtual void reply(const LookupReply& reply) = 0;
};

class IbCm : ipath::Pinned {
public:
    // Past this, requests are rejected and connect() throws. Connections in timewait give way to new ones.
    static constexpr size_t max_connections = 1 << 18;

    // Either may be empty, and then its requests are refused.
    struct Listener {
        std::function<void(std::unique_ptr<Connection>, const ConnectRequest&)> connect;
        std::function<void(std::unique_ptr<PendingLookup>, const LookupRequest&)> look_up;
    };

    // The port's one CM. What it gives out keeps it alive. Throws SetupError if another has the class.
    static std::shared_ptr<IbCm> of(const std::shared_ptr<ipath::Port>& port);
    virtual ~IbCm() = default;

    // For an active side's offer.
    virtual ipath::Psn random_psn() = 0;
    // Throws SetupError with EADDRINUSE if the service has a listener.
    virtual ipath::Subscription listen(uint64_t service_id, Listener listener) = 0;
    virtual std::unique_ptr<Connection> connect(const ConnectRequest& request,
                                                Connection::Handler handler) = 0;
    // Answers once; with nothing, if the other side never did.
    virtual ipath::Subscription look_up(const LookupRequest& request,
                                        std::function<void(const std::optional<LookupReply>&)> answer) = 0;

    // Adds cm_NAME: counts of trouble, and `cm_connections`, which includes those in timewait.
    virtual void report(ipath::Tally& tally) const = 0;
};

}  // namespace rdmacm
