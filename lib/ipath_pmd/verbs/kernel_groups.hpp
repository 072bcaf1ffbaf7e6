#pragma once

#include <set>

#include "ipath/ipath_pmd/port/port.hpp"

struct rdma_event_channel;

namespace ipath::verbs {

// Adds our memberships to the kernel's count of a port's groups, through librdmacm, so that the kernel tells
// the SA to leave only when neither its own IPoIB nor we are in a group.
//
// The kernel takes such a join only from an IP address of its own interface in that partition. While there is
// no such interface it has no groups to lose or to leave, and we keep looking for one.
class KernelGroups : Pinned {
public:
    // `silenced` is called when the kernel may have left groups that it would not count for us.
    KernelGroups(const Port& port, std::function<void()> silenced);

    std::unique_ptr<SharedMembership> share(const Gid& mgid, Pkey pkey, bool send_only);

private:
    class Member;
    bool open_channel();
    void read_events();
    void scan();

    const Port& port_;
    std::function<void()> silenced_;
    std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)> channel_;
    std::set<Member*> members_;
    bool warned_ = false;
    Subscription watch_;
    Timer scan_;
};

}  // namespace ipath::verbs
