// The IB CM's messages and state machine: two ports with the fuzzer on their cable, which also decides what
// their users call, and when.
#include "ipath/core/error.hpp"
#include "ipath/rdmacm/ib_cm.hpp"

#include "tap.hpp"
#include "unit/management/mads.hpp"

namespace ipath::fuzz {
namespace {

using namespace rdmacm;  // NOLINT(google-build-using-namespace)

enum class Action : uint8_t { tamper, connect, call, look_up, set_reflex, toggle_listener, count };
enum class Call : uint8_t { nothing, go_on, reject, disconnect, establish_by_data, release, count };

constexpr uint64_t service = 0x1234;

// One port's user. A call in the wrong state is refused, and does no harm.
class User : Pinned {
public:
    User(std::shared_ptr<SoftPort> port, Lid lid) : port_{std::move(port)} {
        test::activate_by_hand(*port_, lid, lid);
        toggle_listener();
    }

    void toggle_listener() {
        if (listener_) return listener_.reset();
        listener_ = cm_->listen(
            service, {std::bind_front(&User::on_request, this), std::bind_front(&User::on_lookup, this)});
    }

    void connect(const User& other, Step& step) {
        const size_t number = next_slot();
        const ConnectRequest request{.service_id = service,
                                     .path = path_to(other),
                                     .alternate = step.flag() ? std::optional{path_to(other)} : std::nullopt,
                                     .type = step.flag() ? IBV_QPT_UC : IBV_QPT_RC,
                                     .patience = patience,
                                     .offer = {Qpn{0x100U + step.byte() % 4}, Psn{1}, 1, 1}};
        refusable([&] {
            slots_[number] = {cm_->connect(request, std::bind_front(&User::on_event, this, number))};
        });
    }

    void look_up(const User& other) {
        refusable([&] {
            lookup_ =
                cm_->look_up({service, path_to(other), patience}, [this, answers = 0](const auto&) mutable {
                    REQUIRE(++answers == 1);
                    if (reflex == Call::release) lookup_.reset();
                });
        });
    }

    void call(size_t number, Call call) {
        Slot& slot = slots_[number % slots_.size()];
        if (!slot.connection) return;
        Connection& connection = *slot.connection;
        refusable([&] {
            if (call == Call::release) return slot.connection.reset();
            if (call == Call::reject) connection.reject();
            if (call == Call::disconnect ||
                (call == Call::go_on && slot.seen[raw(CmEvent::Kind::disconnect_requested)]))
                connection.disconnect();
            else if (call == Call::go_on)
                slot.passive ? connection.accept({Qpn(0x200 + number), connection.starting_psn()})
                             : connection.confirm();
            if (call == Call::establish_by_data) connection.establish_by_data();
            for (const auto state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
                const ibv_qp_attr qp = connection.transition_to(state).attributes;
                REQUIRE(state != IBV_QPS_RTR || is_mtu(qp.path_mtu));
                REQUIRE(qp.timeout < 32 && qp.retry_cnt < 8 && qp.rnr_retry < 8);
            }
        });
    }

    void leave() {
        slots_ = {};
        listener_.reset();
        lookup_.reset();
        asker_.reset();
    }

    [[nodiscard]] uint64_t connections() const { return total(*cm_, "cm_connections"); }

    // What it does inside a callback.
    Call reflex = Call::go_on;

private:
    static constexpr Patience patience{.response_timeout = 14, .retries = 2};

    struct Slot {
        std::unique_ptr<Connection> connection;
        bool passive = false;
        std::bitset<8> seen;
    };

    static void refusable(const std::function<void()>& action) {
        try {
            action();
        } catch (const SetupError& refusal) {
            REQUIRE(*refusal.what() != 0);
        }
    }

    size_t next_slot() { return uses_++ % slots_.size(); }

    [[nodiscard]] Path path_to(const User& other) const {
        const PortAttributes& ours = port_->attributes();
        const PortAttributes& theirs = other.port_->attributes();
        return {{.dlid = theirs.lid},
                ours.gids.front(),
                theirs.gids.front(),
                ours.lid,
                Pkey::default_full,
                IBV_MTU_2048,
                10};
    }

    void on_request(std::unique_ptr<Connection> connection, const ConnectRequest& request) {
        REQUIRE(request.service_id == service && port_->attributes().owns(request.path.sgid));
        const size_t number = next_slot();
        connection->on_event(std::bind_front(&User::on_event, this, number));
        slots_[number] = {std::move(connection), true};
        call(number, reflex);
    }

    void on_lookup(std::unique_ptr<PendingLookup> asker, const LookupRequest& /*request*/) {
        if (reflex == Call::go_on) asker->reply({.qpn = Qpn{0x300}});
        if (reflex == Call::nothing) asker_ = std::move(asker);
    }

    // No event comes twice, or after the last.
    void on_event(size_t number, const CmEvent& event) {
        std::bitset<8>& seen = slots_[number].seen;
        REQUIRE(!seen[raw(event.kind)] && !seen[raw(CmEvent::Kind::timewait_exit)]);
        seen[raw(event.kind)] = true;
        call(number, reflex);
    }

    std::shared_ptr<SoftPort> port_;
    std::shared_ptr<IbCm> cm_ = IbCm::of(port_);
    std::array<Slot, 3> slots_;
    size_t uses_ = 0;
    Subscription listener_;
    Subscription lookup_;
    std::unique_ptr<PendingLookup> asker_;
};

class TwoUsers {
    ControlLoop loop_{ControlLoop::Time::simulated};

public:
    explicit TwoUsers(Step& step) {
        const std::array ports{tap.add_adapter(Guid{0xa}), tap.add_adapter(Guid{0xb})};
        tap.plug_in();
        for (const auto& port : ports)
            users_.emplace_back(port, Lid(users_.size() + 1)).reflex = step.choose<Call>();
    }

    void play(Step& step) {
        const auto action = step.choose<Action>();
        if (action == Action::tamper) return tap.play(step);
        const bool side = step.flag();
        User& user = users_[size_t{side}];
        if (action == Action::connect) user.connect(users_[size_t{!side}], step);
        if (action == Action::look_up) user.look_up(users_[size_t{!side}]);
        if (action == Action::set_reflex) user.reflex = step.choose<Call>();
        if (action == Action::toggle_listener) user.toggle_listener();
        if (const size_t number = step.byte(); action == Action::call) user.call(number, step.choose<Call>());
    }

    // Whatever a peer has said, the CM forgets it once its user has let go.
    void finish() {
        for (User& user : users_) user.leave();
        loop_.run_for(15min);
        for (const User& user : users_) REQUIRE(user.connections() == 0);
    }

    Tap tap{loop_, 1h};

private:
    std::deque<User> users_;
};

std::vector<Script> seeds() {
    std::vector<Script> all;
    const auto hang_up = [](Script& script) {
        settle(script(Action::call, 0, 0, Call::disconnect))(Action::tamper, Tamper::wait, 12);
    };
    for (const Call server : {Call::go_on, Call::reject, Call::nothing}) {
        Script story;
        story(Call::go_on, server)(Action::connect, 0)(Action::look_up, 0);
        // An unanswered request is repeated, and draws an MRA.
        if (server == Call::nothing) story(Action::tamper, Tamper::wait, 7);
        add_replacements<TwoUsers>(all, story, hang_up);
    }
    Script established;
    settle(established(Call::go_on, Call::go_on)(Action::connect, 0));
    add_replacements<TwoUsers>(all, Script{established}(Action::call, 1, 0, Call::disconnect), hang_up);
    // With the QP of a connection that still stands.
    add_replacements<TwoUsers>(all, Script{established}(Action::connect, 0), hang_up);
    return all;
}

const Target target{"cm", play<TwoUsers>, seeds};

}  // namespace
}  // namespace ipath::fuzz
