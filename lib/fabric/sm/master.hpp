#pragma once

#include "ipath/fabric/sm/administrator.hpp"
#include "ipath/ipath_pmd/port/mad_requester.hpp"
#include "ipath/ipath_pmd/wire/smp.hpp"

namespace ipath::sm {

// SMInfo, followed in the SMP's unused bytes by a mark that tells our subnet manager from any other.
struct MarkedSmInfo {
    static constexpr uint16_t id = SmInfo::id;
    static constexpr std::array<char, 8> our_mark{'e', 'm', 'b', 'e', 'd', 'd', 'e', 'd'};

    SmInfo info;
    std::array<char, 8> mark;

    [[nodiscard]] bool is_embedded() const { return mark == our_mark; }
};

// What exists only while the subnet manager is the master: IsSM, the answers to SMInfo and traps, the SA, and
// the forwarding tables of the switch that it runs on, if it does.
class Master : Pinned {
public:
    struct Switch {
        uint8_t port_count;
        uint16_t multicast_capacity;
    };

    // `trapped` is called when a trap says that the subnet has changed.
    Master(Port& port, MadRequester& smps, Subnet& subnet, ibv_mtu broadcast_mtu,
           std::optional<Switch> own_switch, std::function<void()> trapped);
    ~Master();

    // The result says whether other ports now have to reregister, because the groups' MTU has gone down.
    bool add(const Endpoint& endpoint);
    void remove_behind(uint8_t exit);
    // Stops all but the answers to directed SMInfo queries, which a successor that has seen our IsSM may be
    // about to send. False if it had already.
    bool resign();

private:
    void hear(MadAgent& agent, const Mad& request, const MadAddress& from);
    bool fit_groups();
    void write_linear_block(Lid lid);
    void write_multicast_block(Lid mlid);
    template <class Block>
    void write(uint32_t modifier, const Block& block);

    Port& port_;
    MadRequester& smps_;
    Subnet& subnet_;
    std::optional<Switch> switch_;
    std::function<void()> trapped_;
    MulticastGroups groups_;
    std::optional<Administrator> administrator_;
    std::array<std::unique_ptr<MadAgent>, 2> agents_;
    std::map<std::pair<uint16_t, uint32_t>, Subscription> writes_;  // By attribute and modifier.
    uint32_t activity_ = 0;
};

}  // namespace ipath::sm
