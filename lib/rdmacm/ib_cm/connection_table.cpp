#include "ipath/rdmacm/ib_cm/connection_table.hpp"

#include <fmt/core.h>
#include <infiniband/umad_cm.h>

#include "ipath/core/error.hpp"

namespace rdmacm::ib_cm {
namespace {

namespace cm = ipath::cm;

class Handle final : public Connection {
public:
    Handle(std::shared_ptr<void> owner, ConnectionState& state) : owner_{std::move(owner)}, state_{state} {}
    ~Handle() override { state_.release(); }

    void on_event(Handler handler) override { state_.on_event(std::move(handler)); }
    void accept(const Offer& offer) override { state_.accept(offer); }
    void confirm() override { state_.confirm(); }
    void reject(RejectReason reason, Bytes private_data) override { state_.reject(reason, private_data); }
    bool establish_by_data() override { return state_.establish_by_data(); }
    void disconnect() override { state_.disconnect(); }
    [[nodiscard]] Transition transition_to(ibv_qp_state state) const override {
        return state_.transition_to(state);
    }
    [[nodiscard]] ipath::Psn starting_psn() const override { return state_.starting_psn(); }
    [[nodiscard]] bool knows_peer() const override { return state_.knows_peer(); }

private:
    std::shared_ptr<void> owner_;
    ConnectionState& state_;
};

}  // namespace

template <class... Rest>
std::unique_ptr<Connection> ConnectionTable::add(const ConnectRequest& request, const Rest&... rest) {
    const CommId id = post_.new_id(connections_);
    auto state = std::make_unique<ConnectionState>(*this, id, request, rest...);
    return std::make_unique<Handle>(post_.owner.lock(),
                                    *connections_.emplace(id, std::move(state)).first->second);
}

bool ConnectionTable::make_room() {
    if (connections_.size() >= IbCm::max_connections && !lingering_.empty()) erase(*lingering_.front());
    return connections_.size() < IbCm::max_connections;
}

ipath::Subscription ConnectionTable::linger(ConnectionState& connection) {
    const auto entry = lingering_.insert(lingering_.end(), &connection);
    return ipath::Subscription{[this, entry] { lingering_.erase(entry); }};
}

std::unique_ptr<Connection> ConnectionTable::connect(const ConnectRequest& request,
                                                     Connection::Handler handler) {
    if (request.type != IBV_QPT_RC && request.type != IBV_QPT_UC)
        throw ipath::SetupError{"only RC and UC queue pairs connect"};
    if (!make_room())
        throw ipath::SetupError{
            fmt::format("the port has its limit of {} connections", IbCm::max_connections), "close some",
            ENOMEM};
    auto connection = add(request);
    connection->on_event(std::move(handler));
    return connection;
}

std::optional<RejectReason> ConnectionTable::fault_in(const ConnectRequest& request,
                                                      const ipath::MadAddress& from) const {
    const ipath::PortAttributes& port = post_.port->attributes();
    const auto listener = post_.listeners.find(request.service_id);
    if (listener == post_.listeners.end() || !listener->second.connect)
        return RejectReason::invalid_service_id;
    if (request.type != IBV_QPT_RC && request.type != IBV_QPT_UC) return RejectReason::invalid_transport_type;
    if (!port.owns(request.path.sgid)) return RejectReason::invalid_gid;
    if (request.path.mtu < IBV_MTU_256 || request.path.mtu > port.active_mtu)
        return RejectReason::invalid_mtu;
    if (!post_.arrived_in(request.path.pkey, from)) return RejectReason::unsupported;
    return std::nullopt;
}

void ConnectionTable::on_req(const Mad& mad, const ipath::MadAddress& from) {
    const auto& req = mad.as<cm::Req>();
    if (ConnectionState* first = find(req.ca_guid.get(), req.ids.local.get()))
        return first->on_duplicate_req();

    const ConnectRequest request = read_req(req, from);
    auto fault = fault_in(request, from);
    if (ConnectionState* old = fault ? nullptr : find(req.ca_guid.get(), request.offer.qpn)) {
        old->on_stale();
        fault = RejectReason::stale_connection;
    }
    if (!fault && !make_room()) fault = RejectReason::no_resources;
    if (fault) {
        post_.trouble.add(Trouble::requests_refused);
        const auto our_mtu = uint8_t(post_.port->attributes().active_mtu << 4);
        const Bytes information = fault == RejectReason::invalid_mtu ? ipath::bytes_of(our_mtu) : Bytes{};
        return post_.agent->send(make_rej(Exchange::answering(mad), Answered::req, *fault, information),
                                 from);
    }
    // A copy, as it may stop listening.
    std::function{post_.listeners.at(request.service_id).connect}(add(request, req, from), request);
}

ConnectionState* ConnectionTable::addressee_of(const Mad& mad) const {
    const auto& ids = mad.as<cm::Ids>();
    const auto& rej = mad.as<cm::Rej>();
    if (mad.header.attribute.get() == UMAD_CM_ATTR_REJ && ids.remote.get() == CommId::none &&
        rej.reason.get() == RejectReason::timeout)
        return find(ipath::load<ipath::BigEndian<Guid>>(rej.information.data()).get(), ids.local.get());
    const auto entry = connections_.find(ids.remote.get());
    return entry != connections_.end() && entry->second->is_with(ids.local.get()) ? entry->second.get()
                                                                                  : nullptr;
}

void ConnectionTable::receive(const Mad& mad, const ipath::MadAddress& from) {
    const uint16_t attribute = mad.header.attribute.get();
    if (attribute == UMAD_CM_ATTR_REQ) return on_req(mad, from);
    if (attribute < UMAD_CM_ATTR_REQ || attribute > UMAD_CM_ATTR_DREP)
        return post_.trouble.add(Trouble::unsupported_message);

    ConnectionState* connection = addressee_of(mad);
    if (connection == nullptr) {
        // Its sender is waiting, and this is how it learns that we have forgotten.
        post_.trouble.add(Trouble::unknown_connection);
        const Exchange answer = Exchange::answering(mad);
        if (attribute == UMAD_CM_ATTR_DREQ) post_.agent->send(make_drep(answer), from);
        if (attribute == UMAD_CM_ATTR_REP)
            post_.agent->send(make_rej(answer, Answered::rep, RejectReason::invalid_comm_id), from);
        return;
    }
    switch (attribute) {
    case UMAD_CM_ATTR_MRA:
        return connection->on_mra(mad.as<cm::Mra>());
    case UMAD_CM_ATTR_REJ:
        return connection->on_rej(mad.as<cm::Rej>());
    case UMAD_CM_ATTR_REP:
        return connection->on_rep(mad);
    case UMAD_CM_ATTR_RTU:
        return connection->on_rtu(mad.as<cm::Rtu>());
    case UMAD_CM_ATTR_DREQ:
        return connection->on_dreq(mad);
    default:
        return connection->on_drep();
    }
}

}  // namespace rdmacm::ib_cm
