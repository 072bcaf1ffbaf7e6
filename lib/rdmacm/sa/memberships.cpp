#include "ipath/rdmacm/sa/memberships.hpp"

#include "ipath/rdmacm/sa/listeners.hpp"

namespace rdmacm::sa {
namespace {

using namespace ipath;  // NOLINT(google-build-using-namespace)

constexpr Duration first_pause = 250ms;
constexpr Duration longest_pause = 4s;

}  // namespace

// It has one join or leave under way at most, so that the SA cannot take them out of order.
class Memberships::Membership {
public:
    Membership(Memberships& all, const Key& key, const JoinRequest& request)
        : all_{all},
          key_{key},
          request_{request},
          seat_{all.make_seat_()},
          listeners_{all.port_.loop(), [this] { stepper_.start(); }},
          stepper_{all.port_.loop(), [this] { step(); }} {}

    Subscription add(const JoinRequest& request, SaClient::Answer<Group> answer) {
        // A newcomer with other parameters, such as a new broadcast group's, needs an answer to those.
        if (request.pkey != request_.pkey || (request.model && request.model != request_.model)) {
            request_ = request;
            listeners_.withdraw();
            must_join_ = true;
        }
        if (!listeners_.result()) stepper_.start();
        return listeners_.add(std::move(answer));
    }

    void start_afresh() {
        call_.reset();
        pause_ = first_pause;
        must_join_ = true;
        if (!is_port_active()) seat_->forget();
        if (is_port_active() || !has_said_port_down()) listeners_.withdraw();
        stepper_.start();
    }

private:
    [[nodiscard]] bool is_port_active() const { return all_.port_.attributes().state == IBV_PORT_ACTIVE; }
    [[nodiscard]] bool has_said_port_down() const {
        const auto& result = listeners_.result();
        return result && !*result && result->error().kind == SaError::Kind::port_down;
    }

    void step() {
        if (call_) return;
        if (listeners_.empty()) return leave();
        if (!must_join_) return;
        if (is_port_active()) return join();
        if (!has_said_port_down()) listeners_.announce(tl::unexpected{SaError{SaError::Kind::port_down}});
    }

    void join() {
        must_join_ = false;
        call_ = seat_->join(request_, [this](const tl::expected<Group, SaError>& result) {
            call_.reset();
            if (must_join_) return stepper_.start();  // The request has changed meanwhile.
            if (result && key_.serial != 0) take_name(result->mgid);
            listeners_.announce(result);
            const std::optional<Duration> wait = result ? seat_->renewal() : pause_;
            must_join_ = wait.has_value();
            stepper_.start(listeners_.empty() ? Duration{} : wait.value_or(Duration{}));
            pause_ = result ? first_pause : std::min(2 * pause_, longest_pause);
        });
    }

    // From now on it is joined again, and shared with the port's other users, by that name.
    void take_name(const Gid& mgid) {
        request_.mgid = mgid;
        const Key named{mgid, key_.port_gid, key_.role};
        if (all_.memberships_.contains(named)) return;
        auto entry = all_.memberships_.extract(key_);
        entry.key() = key_ = named;
        all_.memberships_.insert(std::move(entry));
    }

    void leave() {
        must_join_ = true;
        listeners_.withdraw();
        call_ = seat_->leave([this] {
            call_.reset();
            stepper_.start();
        });
        if (!call_) all_.memberships_.erase(Key{key_});
    }

    Memberships& all_;
    Key key_;
    JoinRequest request_;
    std::unique_ptr<GroupSeat> seat_;
    Listeners<Group> listeners_;
    Subscription call_;
    bool must_join_ = true;
    Duration pause_ = first_pause;
    Timer stepper_;
};

Memberships::Memberships(Port& port, MakeSeat make_seat) : port_{port}, make_seat_{std::move(make_seat)} {}

Memberships::~Memberships() = default;

Subscription Memberships::join(const JoinRequest& request, SaClient::Answer<Group> answer) {
    const Key key{request.mgid, request.port_gid, request.role,
                  request.mgid == Gid{} ? ++unnamed_groups_ : 0};
    std::unique_ptr<Membership>& membership = memberships_[key];
    if (!membership) membership = std::make_unique<Membership>(*this, key, request);
    return membership->add(request, std::move(answer));
}

void Memberships::start_afresh() {
    for (const auto& [key, membership] : memberships_) membership->start_afresh();
}

}  // namespace rdmacm::sa
