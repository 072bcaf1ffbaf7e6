#pragma once

#include "ipath/inet/address.hpp"
#include "ipath/rdmacm/sa_client.hpp"

namespace rdmacm {

// An IP interface on a port, as our own RDMA CM needs it: IPoIB with the SA, or RoCE. It belongs to the
// port's control loop. Answers never come inside the call that asks, nor after their subscription has ended.
class Network : ipath::Pinned {
public:
    using IpAddress = ipath::inet::IpAddress;

    virtual ~Network() = default;

    [[nodiscard]] virtual const std::shared_ptr<ipath::Port>& port() const = 0;
    [[nodiscard]] virtual ipath::Pkey pkey() const = 0;
    [[nodiscard]] virtual bool has_address(const IpAddress& address) const = 0;
    // The address of its own to use towards `destination`, if it reaches that.
    [[nodiscard]] virtual std::optional<IpAddress> source_for(const IpAddress& destination) const = 0;
    [[nodiscard]] virtual ipath::Gid gid_of(const IpAddress& own) const = 0;
    // Called after any of the above may have changed.
    virtual ipath::Subscription on_change(std::function<void()> changed) = 0;

    // Answers once, when it knows, and keeps trying until then.
    virtual ipath::Subscription resolve(const IpAddress& address,
                                        std::function<void(const ipath::Gid&)> found) = 0;
    virtual ipath::Subscription find_path(const PathQuery& query, SaClient::Answer<Path> answer) = 0;

    // The Q_Key of a datagram port space; nothing while the interface does not know it.
    [[nodiscard]] virtual std::optional<ipath::Qkey> qkey(bool ipoib_space) const = 0;
    // As SaClient::join, for an IP group. Throws SetupError while the interface is down.
    virtual ipath::Subscription join(const IpAddress& own, const IpAddress& group, bool ipoib_space,
                                     JoinRequest::Role role, SaClient::Answer<Group> answer) = 0;
};

}  // namespace rdmacm
