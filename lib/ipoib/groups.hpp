#pragma once

#include <map>

#include "ipath/ipoib/endpoint.hpp"
#include "ipath/ipoib/listing.hpp"

namespace ipoib {

// The multicast groups that an interface receives or sends to (RFC 4391, section 10). Groups are named by IP
// address, and limited_broadcast is one of them. It belongs to the control lcore.
class Groups : Pinned {
public:
    static constexpr size_t max_groups = 4096;  // Past it, no more are joined for sending.
    static constexpr Duration idle_lifetime = 60s;

    explicit Groups(Context& context);
    ~Groups();

    // Makes us a full member while the result lives, whenever the link is up. The result may outlive this.
    Subscription join(const IpAddress& group);

    // A packet waits for the adjacency `key`, which should lead to this group until it falls idle.
    void want(const IpAddress& key, const IpAddress& group);
    void send_control(const IpAddress& group, EtherType type, Bytes body);
    // For when the subnets, and so their broadcast addresses, have changed.
    void forget_broadcast_addresses();

    void follow(Carrier::Change change);
    [[nodiscard]] std::vector<GroupEntry> entries() const;

private:
    class Group;

    Group& group_at(const IpAddress& address);
    Group* group_for_sending(const IpAddress& address);
    void sweep();

    Context& context_;
    std::map<Gid, std::shared_ptr<Group>> groups_;  // By their MGIDs in the default partition.
    Timer sweeper_;
};

}  // namespace ipoib
