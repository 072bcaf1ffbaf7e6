#pragma once

#include "ipath/rdmacm/sa/group_seat.hpp"

namespace rdmacm::sa {

// The port's multicast memberships, each counted over its users. The SA keeps a port's roles in a group
// apart, so each role is a membership of its own.
class Memberships : ipath::Pinned {
public:
    using MakeSeat = std::function<std::unique_ptr<GroupSeat>()>;

    Memberships(ipath::Port& port, MakeSeat make_seat);
    ~Memberships();

    ipath::Subscription join(const JoinRequest& request, SaClient::Answer<Group> answer);
    // After a port event: joins everything again, or says that the port is down.
    void start_afresh();

private:
    class Membership;
    struct Key {
        ipath::Gid mgid;
        ipath::Gid port_gid;
        JoinRequest::Role role;
        uint64_t serial =
            0;  // Each join of MGID 0 asks for a new group, which has no name until the SA answers.

        auto operator<=>(const Key&) const = default;
    };

    ipath::Port& port_;
    MakeSeat make_seat_;
    uint64_t unnamed_groups_ = 0;
    std::map<Key, std::unique_ptr<Membership>> memberships_;
};

}  // namespace rdmacm::sa
