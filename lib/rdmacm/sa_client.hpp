#pragma once

#include <tl/expected.hpp>

#include "ipath/ipath_pmd/port/port.hpp"

namespace rdmacm {

struct SaError {
    enum class Kind : uint8_t { timeout, refused, port_down, overloaded };
    Kind kind;
    uint16_t status = 0;  // The MAD status of a refusal, as it came.
};
std::string to_string(const SaError& error);

struct PathQuery {
    ipath::Gid sgid;
    ipath::Gid dgid;
    ipath::Pkey pkey;
    uint8_t traffic_class = 0;
    uint64_t service_id = 0;
    uint8_t qos_class = 0;

    auto operator<=>(const PathQuery&) const = default;
};

struct Path {
    ipath::AddressVector address;
    ipath::Gid sgid;
    ipath::Gid dgid;
    ipath::Lid slid;
    ipath::Pkey pkey;
    ibv_mtu mtu;
    uint8_t packet_lifetime;

    bool operator==(const Path&) const = default;
};

// A multicast group, as the SA describes it.
struct Group {
    ipath::Gid mgid;
    ipath::AddressVector address;  // With the MLID and the GRH.
    ipath::Qkey qkey;
    ipath::Pkey pkey;
    ibv_mtu mtu;
    uint8_t packet_lifetime;

    bool operator==(const Group&) const = default;
};

struct JoinRequest {
    enum class Role : uint8_t { full, send_only };

    ipath::Gid mgid;
    ipath::Gid port_gid;
    ipath::Pkey pkey;
    Role role = Role::full;
    // The group is created, if need be, with this one's parameters.
    std::optional<Group> model;
    // The SA then chooses the MTU, rate and hop limit, and an existing group may have any.
    bool leaves_limits_open = false;
};

// Asks the subnet administrator for paths and memberships. It belongs to the port's control loop. Callbacks
// never run inside the call that sets them up, nor after their subscription has ended, and may end it.
class SaClient : ipath::Pinned {
public:
    template <class T>
    using Answer = std::function<void(const tl::expected<T, SaError>&)>;

    // The port's one client: the SA knows only ports, so memberships have to be counted in one place.
    static std::shared_ptr<SaClient> of(const std::shared_ptr<ipath::Port>& port);
    virtual ~SaClient() = default;

    // Answers once: from the cache, or after retries with back-off. Equal queries share one transaction, and
    // transactions in flight are bounded. Port events empty the cache.
    virtual ipath::Subscription find_path(const PathQuery& query, Answer<Path> answer) = 0;
    // For a caller with reason to think that the cached path is wrong.
    virtual void forget_path(const PathQuery& query) = 0;

    // Keeps the port in the group while the result lives: it retries with back-off for ever, joins again
    // whenever the SA may have forgotten, and answers after each attempt.
    virtual ipath::Subscription join(const JoinRequest& request, Answer<Group> answer) = 0;

    virtual void report(ipath::Tally& tally) const = 0;
};

}  // namespace rdmacm
