#pragma once

#include "ipath/rdmacm/ib_cm/post.hpp"

namespace rdmacm::ib_cm {

class ConnectionTable;

// One end of a connection, IBA 12.9. It outlives its user's handle, to finish the disconnection and timewait.
// A call that raises an event, or that releases it, may destroy it.
class ConnectionState : ipath::Pinned {
public:
    // Active: sends the REQ.
    ConnectionState(ConnectionTable& table, CommId id, const ConnectRequest& request);
    // Passive, for a REQ that has been checked.
    ConnectionState(ConnectionTable& table, CommId id, const ConnectRequest& request,
                    const ipath::cm::Req& req, const ipath::MadAddress& from);

    // The user's calls, as Connection describes them.
    void on_event(Connection::Handler handler) { handler_ = std::move(handler); }
    void accept(const Offer& offer);
    void confirm();
    void reject(RejectReason reason, Bytes private_data);
    bool establish_by_data();
    void disconnect();
    void release();
    [[nodiscard]] Connection::Transition transition_to(ibv_qp_state state) const;
    [[nodiscard]] ipath::Psn starting_psn() const { return ours_.starting_psn; }

    [[nodiscard]] bool knows_peer() const { return exchange_.remote != CommId::none; }

    // Messages that carry its ID.
    void on_duplicate_req();
    void on_rep(const Mad& mad);
    void on_mra(const ipath::cm::Mra& mra);
    void on_rej(const ipath::cm::Rej& rej);
    void on_rtu(const ipath::cm::Rtu& rtu);
    void on_dreq(const Mad& mad);
    void on_drep();
    // The other end has used this connection's QP for a new one.
    void on_stale();

    [[nodiscard]] CommId id() const { return exchange_.local; }
    // Whether a message from this remote ID can be for it.
    [[nodiscard]] bool is_with(CommId remote) const {
        return state_ == State::req_sent || remote == exchange_.remote;
    }

private:
    enum class State : uint8_t {
        req_sent,
        req_received,
        rep_sent,
        rep_received,
        established,
        dreq_sent,
        dreq_received,
        timewait,
        closed,
    };

    ConnectionState(ConnectionTable& table, CommId id, const ConnectRequest& request,
                    const ipath::MadAddress& peer, State state);

    void expect(State state, const char* call) const;
    void meet(Guid ca_guid, CommId remote, const Offer& theirs);
    void withdraw_request();
    void withdraw_reply();
    void send_dreq();
    void end_disconnection(bool timed_out);
    void enter_timewait();
    void on_timeout();
    void count(Trouble trouble);
    void raise(const CmEvent& event) const;

    ConnectionTable& table_;
    State state_;
    bool released_ = false;
    bool owes_disconnected_ = false;
    Exchange exchange_;
    Path path_;
    std::optional<Path> alternate_;
    ibv_qp_type type_;
    uint8_t retries_;
    Patience patience_;
    Offer ours_;  // Both without private data.
    Offer theirs_;
    Connection::Handler handler_;
    Repeater repeater_;
    ipath::Subscription known_by_id_;
    ipath::Subscription known_by_qp_;
    ipath::Subscription lingering_;
};

}  // namespace rdmacm::ib_cm
