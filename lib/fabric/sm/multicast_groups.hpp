#pragma once

#include <functional>
#include <vector>

#include <tl/expected.hpp>

#include "ipath/fabric/sm/subnet.hpp"

namespace ipath::sm {

// The SA's multicast groups and their members, IBA 15.2.5.17. Each group has a LID of its own. The default
// partition's broadcast group is always there; the others end with their last full member.
class MulticastGroups {
public:
    static constexpr size_t max_groups = 4096;
    // The record to answer with, or one of UMAD_SA_STATUS_*.
    using Result = tl::expected<McMemberRecord, unsigned>;

    // `changed` is called when a LID's receivers may have changed.
    MulticastGroups(ibv_mtu broadcast_mtu, size_t capacity, std::function<void(Lid)> changed);

    Result join(const Endpoint& port, const McMemberRecord& asked, uint64_t components);
    Result leave(const Endpoint& port, const McMemberRecord& asked);
    void remove_port(Guid guid);
    // Fits the groups to the subnet's least MTU. The result says whether members have to be told.
    bool fit_mtu(ibv_mtu least);

    [[nodiscard]] std::vector<McMemberRecord> find(const McMemberRecord& asked, uint64_t components) const;
    [[nodiscard]] std::vector<Guid> receivers(Lid mlid) const;

private:
    struct Group {
        McMemberRecord record;
        std::map<Guid, uint8_t> join_states;
    };

    [[nodiscard]] Result plan_group(const Endpoint& port, McMemberRecord asked, uint64_t components) const;
    Group& add(const McMemberRecord& record);
    void withdraw(Group& group, Guid guid, uint8_t join_state);

    ibv_mtu broadcast_mtu_;
    size_t capacity_;
    std::function<void(Lid)> changed_;
    std::map<Lid, Group> groups_;
    std::map<Gid, Lid> lids_;
    Lid last_lid_ = Lid::first_multicast;
};

}  // namespace ipath::sm
