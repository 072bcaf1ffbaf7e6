#include "ipath/rdmacm/ib_cm/connection_state.hpp"

#include <infiniband/umad_cm.h>

#include "ipath/core/error.hpp"
#include "ipath/rdmacm/ib_cm/connection_table.hpp"

namespace rdmacm::ib_cm {
namespace {

using Kind = CmEvent::Kind;

// How long an MRA asks the other side to wait for our user: 69 s, as Linux's RDMA CM does.
constexpr uint8_t service_timeout = 24;

Offer without_data(Offer offer) {
    offer.private_data = {};
    return offer;
}

}  // namespace

ConnectionState::ConnectionState(ConnectionTable& table, CommId id, const ConnectRequest& request,
                                 const ipath::MadAddress& peer, State state)
    : table_{table},
      state_{state},
      exchange_{ipath::raw(id), id},
      path_{request.path},
      alternate_{request.alternate},
      type_{request.type},
      retries_{request.retries},
      patience_{request.patience},
      repeater_{table.post(), peer, [this] { on_timeout(); }} {}

ConnectionState::ConnectionState(ConnectionTable& table, CommId id, const ConnectRequest& request)
    : ConnectionState{table, id, request, table.post().address_of(request.path), State::req_sent} {
    ours_ = without_data(request.offer);
    repeater_.send_until_answered(make_req(exchange_, table.ca_guid(), request), patience_,
                                  path_.packet_lifetime);
}

ConnectionState::ConnectionState(ConnectionTable& table, CommId id, const ConnectRequest& request,
                                 const ipath::cm::Req& req, const ipath::MadAddress& from)
    : ConnectionState{table, id, request, from, State::req_received} {
    exchange_.transaction = req.ids.header.transaction.get();
    ours_ = {.starting_psn = ipath::Psn(table.post().random()),
             .responder_resources = request.offer.initiator_depth,
             .initiator_depth = request.offer.responder_resources};
    meet(req.ca_guid.get(), req.ids.local.get(), request.offer);
}

void ConnectionState::meet(Guid ca_guid, CommId remote, const Offer& theirs) {
    exchange_.remote = remote;
    theirs_ = without_data(theirs);
    // Only a REQ, and the REJ that withdraws one, come without our own ID.
    if (state_ == State::req_received) known_by_id_ = table_.index(ca_guid, remote, *this);
    known_by_qp_ = table_.index(ca_guid, theirs.qpn, *this);
}

void ConnectionState::expect(State state, const char* call) const {
    if (state_ != state) throw ipath::SetupError{std::string{"the connection is in no state to "} + call};
}

void ConnectionState::accept(const Offer& offer) {
    expect(State::req_received, "accept");
    repeater_.send_until_answered(make_rep(exchange_, table_.ca_guid(), offer), patience_, 0);
    ours_ = without_data(offer);
    state_ = State::rep_sent;
}

void ConnectionState::confirm() {
    expect(State::rep_received, "confirm");
    repeater_.send_and_keep(make_rtu(exchange_));
    state_ = State::established;
}

void ConnectionState::reject(RejectReason reason, Bytes private_data) {
    if (state_ != State::rep_received) expect(State::req_received, "reject");
    const Answered answered = state_ == State::req_received ? Answered::req : Answered::rep;
    repeater_.send_and_keep(make_rej(exchange_, answered, reason, {}, private_data));
    enter_timewait();
}

bool ConnectionState::establish_by_data() {
    if (state_ != State::rep_sent) return false;
    repeater_.stop();
    state_ = State::established;
    return true;
}

void ConnectionState::disconnect() {
    switch (state_) {
    case State::rep_sent:
    case State::established:
        owes_disconnected_ = true;
        return send_dreq();
    case State::dreq_received:
        repeater_.send_and_keep(make_drep(exchange_));
        return enter_timewait();
    case State::dreq_sent:
    case State::timewait:
    case State::closed:
        return;
    default:
        expect(State::established, "disconnect");
    }
}

void ConnectionState::release() {
    handler_ = nullptr;
    released_ = true;
    switch (state_) {
    case State::req_sent:
        return withdraw_request();
    case State::req_received:
    case State::rep_received:
        return reject(RejectReason::consumer, {});
    case State::rep_sent:
        return withdraw_reply();
    case State::timewait:
        lingering_ = table_.linger(*this);
        return;
    case State::closed:
        return table_.erase(*this);
    default:
        disconnect();
    }
}

// Without the other side's ID, a REJ names the connection by our GUID, IBA 12.6.7.
void ConnectionState::withdraw_request() {
    const ipath::BigEndian guid{table_.ca_guid()};
    repeater_.send_and_keep(make_rej(exchange_, Answered::other, RejectReason::timeout, bytes_of(guid)));
    enter_timewait();
}

// The other side may think itself established, and a REJ is not repeated, so a DREQ follows.
void ConnectionState::withdraw_reply() {
    repeater_.send_once(make_rej(exchange_, Answered::other, RejectReason::consumer));
    send_dreq();
}

void ConnectionState::send_dreq() {
    known_by_qp_.reset();
    repeater_.send_until_answered(make_dreq(exchange_, theirs_.qpn), patience_, path_.packet_lifetime);
    state_ = State::dreq_sent;
}

void ConnectionState::enter_timewait() {
    known_by_qp_.reset();
    state_ = State::timewait;
    repeater_.wait(duration_of(ack_timeout(path_.packet_lifetime, theirs_.ack_delay)));
    if (released_) lingering_ = table_.linger(*this);
}

void ConnectionState::on_timeout() {
    if (state_ == State::timewait) {
        state_ = State::closed;
        known_by_id_.reset();
        return released_ ? table_.erase(*this) : raise({Kind::timewait_exit});
    }
    count(Trouble::timeouts);
    if (state_ == State::dreq_sent) return end_disconnection(true);
    state_ == State::req_sent ? withdraw_request() : withdraw_reply();
    raise({Kind::unreachable});
}

void ConnectionState::on_duplicate_req() {
    count(Trouble::duplicates);
    if (state_ == State::req_received)
        return repeater_.send_once(make_mra(exchange_, Answered::req, service_timeout));
    if (state_ == State::rep_sent || repeater_.kept_attribute() == UMAD_CM_ATTR_REJ)
        return repeater_.repeat();
    if (state_ != State::established)
        repeater_.send_once(make_rej(exchange_, Answered::req, RejectReason::stale_connection));
}

void ConnectionState::on_rep(const Mad& mad) {
    if (state_ != State::req_sent) {
        count(Trouble::duplicates);
        if (state_ == State::rep_received)
            return repeater_.send_once(make_mra(exchange_, Answered::rep, service_timeout));
        return repeater_.repeat();
    }
    const auto& rep = mad.as<ipath::cm::Rep>();
    const Offer theirs = read_rep(rep);
    if (ConnectionState* old = table_.find(rep.ca_guid.get(), theirs.qpn)) {
        exchange_.remote = rep.ids.local.get();
        repeater_.send_and_keep(make_rej(exchange_, Answered::rep, RejectReason::stale_connection));
        enter_timewait();
        old->on_stale();
        return raise({.kind = Kind::rejected, .reason = RejectReason::stale_connection});
    }
    repeater_.stop();
    meet(rep.ca_guid.get(), rep.ids.local.get(), theirs);
    ours_.responder_resources = std::min(ours_.responder_resources, theirs.initiator_depth);
    ours_.initiator_depth = std::min(ours_.initiator_depth, theirs.responder_resources);
    state_ = State::rep_received;
    raise({Kind::replied, theirs});
}

void ConnectionState::on_mra(const ipath::cm::Mra& mra) {
    const State waiting = Answered(mra.answered >> 6) == Answered::req ? State::req_sent : State::rep_sent;
    if (state_ != waiting) return count(Trouble::unexpected_message);
    repeater_.postpone(mra.service_timeout >> 3);
}

void ConnectionState::on_rej(const ipath::cm::Rej& rej) {
    if (state_ == State::dreq_sent) return on_drep();
    // Once established, a refusal of the REQ can only be a late answer to a duplicate of it.
    const bool late = state_ != State::req_sent && Answered(rej.answered >> 6) == Answered::req;
    if (late || state_ > State::established) return count(Trouble::unexpected_message);
    enter_timewait();
    raise({Kind::rejected, {.private_data = rej.private_data}, rej.reason.get()});
}

void ConnectionState::on_rtu(const ipath::cm::Rtu& rtu) {
    if (!establish_by_data()) return count(Trouble::duplicates);
    raise({Kind::established, {.private_data = rtu.private_data}});
}

void ConnectionState::on_dreq(const Mad& mad) {
    const auto& dreq = mad.as<ipath::cm::Dreq>();
    if (state_ == State::dreq_received) return count(Trouble::duplicates);
    if (state_ == State::req_sent || state_ > State::established) {
        repeater_.send_once(make_drep(Exchange::answering(mad)));
        // If the DREQs crossed, theirs answers ours.
        return state_ == State::dreq_sent ? on_drep() : void();
    }
    if (dreq.remote_qpn.get() != ours_.qpn) return count(Trouble::unexpected_message);
    repeater_.stop();
    known_by_qp_.reset();
    exchange_.transaction = mad.header.transaction.get();
    state_ = State::dreq_received;
    raise({Kind::disconnect_requested, {.private_data = dreq.private_data}});
}

void ConnectionState::on_drep() {
    if (state_ != State::dreq_sent) return count(Trouble::duplicates);
    end_disconnection(false);
}

void ConnectionState::end_disconnection(bool timed_out) {
    enter_timewait();
    if (owes_disconnected_) raise({.kind = Kind::disconnected, .timed_out = timed_out});
}

// It raises no event itself, since its caller is in the middle of another connection's message.
void ConnectionState::on_stale() {
    count(Trouble::stale_connections);
    owes_disconnected_ = true;
    send_dreq();
}

void ConnectionState::count(Trouble trouble) { table_.post().trouble.add(trouble); }

void ConnectionState::raise(const CmEvent& event) const {
    if (handler_) std::function{handler_}(event);  // A copy, as it may release us.
}

}  // namespace rdmacm::ib_cm
