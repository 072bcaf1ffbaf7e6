#include "ipath/rdmacm/sa/group_seat.hpp"

#include "ipath/rdmacm/rate.hpp"

namespace rdmacm::sa {
namespace {

using namespace ipath;  // NOLINT(google-build-using-namespace)

constexpr uint64_t naming_components = UMAD_SA_MCM_COMP_MASK_MGID | UMAD_SA_MCM_COMP_MASK_PORT_GID |
                                       UMAD_SA_MCM_COMP_MASK_PKEY | UMAD_SA_MCM_COMP_MASK_JOIN_STATE;
constexpr uint64_t model_components = UMAD_SA_MCM_COMP_MASK_QKEY | UMAD_SA_MCM_COMP_MASK_TCLASS |
                                      UMAD_SA_MCM_COMP_MASK_SL | UMAD_SA_MCM_COMP_MASK_FLOW_LABEL;
constexpr uint64_t limit_components = UMAD_SA_MCM_COMP_MASK_MTU_SEL | UMAD_SA_MCM_COMP_MASK_MTU |
                                      UMAD_SA_MCM_COMP_MASK_RATE_SEL | UMAD_SA_MCM_COMP_MASK_RATE |
                                      UMAD_SA_MCM_COMP_MASK_HOP_LIMIT;

McMemberRecord member_record(const JoinRequest& request, uint8_t join_state) {
    McMemberRecord record{.mgid = request.mgid,
                          .port_gid = request.port_gid,
                          .pkey = request.pkey,
                          .scope_join_state = {0, join_state}};
    if (const auto& model = request.model) {
        const GlobalRoute route = model->address.global.value_or(GlobalRoute{});
        record.qkey = model->qkey;
        record.mtu = Selected::exactly(model->mtu);
        record.traffic_class = route.traffic_class;
        record.rate = Selected::exactly(model->address.rate);
        record.sl_flow_label = uint32_t{model->address.sl} << 20 | route.flow_label;
        record.hop_limit = route.hop_limit;
    }
    return record;
}

}  // namespace

tl::expected<Group, SaError> to_group(const McMemberRecord& record, const Gid& port_gid) {
    if (!is_multicast(record.mlid.get()) || !is_mtu(record.mtu.value()))
        return tl::unexpected{SaError{SaError::Kind::refused}};
    return Group{.mgid = record.mgid,
                 .address = {.dlid = record.mlid.get(),
                             .sl = record.sl(),
                             .rate = rate_of(record.rate.value()),
                             .global = GlobalRoute{port_gid, record.mgid, record.flow_label(),
                                                   record.traffic_class, record.hop_limit}},
                 .qkey = record.qkey.get(),
                 .pkey = record.pkey.get(),
                 .mtu = ibv_mtu(record.mtu.value()),
                 .packet_lifetime = record.packet_lifetime.value()};
}

class MadSeats::Seat final : public GroupSeat {
public:
    explicit Seat(MadSeats& seats) : seats_{seats} {}
    ~Seat() override {
        stop_sharing();
        if (held_) seats_.transactions_.tell(leave_request());
    }

    Subscription join(const JoinRequest& request, SaClient::Answer<Group> answer) override {
        if (request.role == JoinRequest::Role::full) {
            send_join(request, UMAD_SA_MCM_JOIN_STATE_FULL_MEMBER, std::move(answer));
        } else if (seats_.send_only_state_) {
            send_join(request, *seats_.send_only_state_, std::move(answer));
        } else {
            ask_capabilities(request, std::move(answer));
        }
        return Subscription{[this] { transaction_.reset(); }};
    }

    Subscription leave(std::function<void()> done) override {
        stop_sharing();
        if (!held_) return {};
        return seats_.transactions_.submit(leave_request(), [this, done = std::move(done)](const auto&) {
            held_.reset();
            done();
        });
    }

    void forget() override { held_.reset(); }

    [[nodiscard]] std::optional<Duration> renewal() const override {
        // A non-member does not keep its group, which may end and come back at another MLID.
        if (held_ && held_->join_state() == UMAD_SA_MCM_JOIN_STATE_SEND_ONLY_NON_MEMBER) return 10s;
        // A user of the port that we cannot see may leave for all of us.
        return shared_ ? std::optional{30s} : std::nullopt;
    }

private:
    // The port's other users, if it has any, use its first GID and are never non-members.
    void start_sharing(const McMemberRecord& record, uint8_t join_state) {
        Port& port = seats_.port_;
        if (!shared_ && record.port_gid.guid() == port.attributes().guid() &&
            join_state != UMAD_SA_MCM_JOIN_STATE_SEND_ONLY_NON_MEMBER)
            shared_ = port.share_membership(record.mgid, record.pkey.get(),
                                            join_state != UMAD_SA_MCM_JOIN_STATE_FULL_MEMBER);
    }

    // The last of them to go tells the SA.
    void stop_sharing() {
        if (shared_ && shared_->is_shared()) held_.reset();
        shared_.reset();
    }

    [[nodiscard]] Mad leave_request() const {
        return make_sa_request(UMAD_SA_METHOD_DELETE, naming_components, held_.value());
    }

    void ask_capabilities(const JoinRequest& request, SaClient::Answer<Group> answer) {
        const auto heard = [this, request,
                            answer = std::move(answer)](const tl::expected<SaMad, SaError>& response) {
            if (!response && response.error().kind != SaError::Kind::refused)
                return answer(tl::unexpected{response.error()});
            const bool has_full = response && (response->get<ClassPortInfo>().capabilities2() &
                                               SaMad::send_only_full_member_capability) != 0;
            seats_.send_only_state_ = has_full ? UMAD_SA_MCM_JOIN_STATE_SEND_ONLY_FULL_MEMBER
                                               : UMAD_SA_MCM_JOIN_STATE_SEND_ONLY_NON_MEMBER;
            send_join(request, *seats_.send_only_state_, answer);
        };
        transaction_ =
            seats_.transactions_.submit(make_sa_request(UMAD_METHOD_GET, 0, ClassPortInfo{}), heard);
    }

    void send_join(const JoinRequest& request, uint8_t join_state, SaClient::Answer<Group> answer) {
        const McMemberRecord record = member_record(request, join_state);
        const auto heard = [this, record, join_state,
                            answer = std::move(answer)](const tl::expected<SaMad, SaError>& response) {
            // After a timeout, it may be only the answers that were lost.
            if (response || response.error().kind == SaError::Kind::timeout) held_ = record;
            if (response) held_->mgid = response->get<McMemberRecord>().mgid;  // The SA may have chosen it.
            if (held_) start_sharing(*held_, join_state);
            answer(response.and_then(
                [&](const SaMad& mad) { return to_group(mad.get<McMemberRecord>(), record.port_gid); }));
        };
        uint64_t components = naming_components;
        if (request.model)
            components |= model_components | (request.leaves_limits_open ? 0 : limit_components);
        transaction_ =
            seats_.transactions_.submit(make_sa_request(UMAD_METHOD_SET, components, record), heard);
    }

    MadSeats& seats_;
    std::optional<McMemberRecord> held_;
    std::unique_ptr<SharedMembership> shared_;
    Subscription transaction_;
};

std::unique_ptr<GroupSeat> MadSeats::make() { return std::make_unique<Seat>(*this); }

}  // namespace rdmacm::sa
