#pragma once

#include "ipath/rdmacm/sa/transactions.hpp"

namespace rdmacm::sa {

// The port's place in one group, in one role: how a single join or leave is carried out. When to do either is
// Memberships' business. One call is under way at a time, and none answers from inside itself.
class GroupSeat : ipath::Pinned {
public:
    // Gives the place up if it is still held, without waiting.
    virtual ~GroupSeat() = default;

    // One attempt, whether or not the place is already held.
    virtual ipath::Subscription join(const JoinRequest& request, SaClient::Answer<Group> answer) = 0;
    // Empty if there is nothing to wait for, in which case `done` is not called.
    virtual ipath::Subscription leave(std::function<void()> done) = 0;
    // The SA no longer knows of the place, as after the port has been down.
    virtual void forget() = 0;
    // How soon to join again, if the place could be lost with no event to say so.
    [[nodiscard]] virtual std::optional<ipath::Duration> renewal() const = 0;
};

// Makes seats that are taken with our own MCMemberRecord MADs.
class MadSeats : ipath::Pinned {
public:
    static constexpr size_t max_in_flight = 16;

    explicit MadSeats(ipath::Port& port) : port_{port}, transactions_{port, max_in_flight} {}

    std::unique_ptr<GroupSeat> make();
    // There may be a new SA, with other capabilities.
    void start_afresh() { send_only_state_.reset(); }
    void report(ipath::Tally& tally) const { transactions_.report(tally); }

private:
    class Seat;

    ipath::Port& port_;
    Transactions transactions_;
    std::optional<uint8_t> send_only_state_;
};

// What an MCMemberRecord says. A record with no multicast LID or no MTU is a refusal with no status.
tl::expected<Group, SaError> to_group(const ipath::McMemberRecord& record, const ipath::Gid& port_gid);

}  // namespace rdmacm::sa
