#pragma once

#include <bit>

#include "ipath/fabric/switch_port.hpp"

namespace ipath {

// Port 0 is the switch's own. With it, a set of ports is one word.
using PortNumber = uint8_t;
using PortSet = uint64_t;
inline constexpr PortNumber last_switch_port = 63;

constexpr PortSet only(PortNumber port) { return PortSet{1} << port; }

template <class Visit>
void for_each_port(PortSet ports, Visit visit) {
    for (; ports != 0; ports &= ports - 1) visit(PortNumber(std::countr_zero(ports)));
}

struct ForwardingTables {
    static constexpr PortNumber no_port = 0xff;
    static constexpr size_t multicast_capacity = 4096;

    ForwardingTables() { linear.fill(no_port); }

    Lid linear_top = Lid::none;
    std::array<PortNumber, raw(Lid::first_multicast)> linear;
    std::array<PortSet, multicast_capacity> multicast{};  // From Lid::first_multicast.
};

// The forwarding half of a switch. One lcore calls forward(), and the rest belongs to the control lcore.
class Crossbar : Pinned {
public:
    explicit Crossbar(ControlLoop& loop) : loop_{loop}, gate_{loop.readers()} {}

    // One turn over every port. It says how many packets it moved.
    size_t forward();

    // The link must stay until it is unplugged.
    void plug(PortNumber number, Link& link);
    void unplug(PortNumber number);
    [[nodiscard]] const PortRules& rules(PortNumber number) const { return slots_[number].rules; }
    void set_rules(PortNumber number, const PortRules& rules);

    [[nodiscard]] const ForwardingTables& tables() const { return tables_; }
    template <class Change>
    void change_tables(Change change) {
        const Gate::Claim claim{gate_};
        change(tables_);
    }

    // For a packet on the control path: the ports that its DLID sends it to. It is counted as having crossed.
    PortSet route_control(PortNumber from, Bytes packet);
    // These two are for what bypasses the tables: directed routes, and packets for the switch itself.
    [[nodiscard]] bool admit_control(PortNumber from, Bytes packet);
    void count_sent(PortNumber number, Bytes packet);
    // Sends the MADs, ARP and ND that came in by a ring on by the control path, and says whether there were
    // any.
    bool send_control();

    void report(PortNumber number, Tally& tally) const;

private:
    using PortCounters = Counters<SwitchCounter>;
    struct alignas(cache_line) Slot {
        PortRules rules;
        std::unique_ptr<SwitchPort> port;
        PortCounters data;
        alignas(cache_line) PortCounters control;
        Link* link = nullptr;
        Tally of_earlier_links;
    };

    [[nodiscard]] PortSet look_up(PortNumber from, Lid dlid) const;
    template <PortCounters Slot::* counters, class HasRoom>
    std::optional<PortSet> route(PortNumber from, Bytes packet, HasRoom has_room);
    size_t forward_from(PortNumber from, Plane plane, Inbox& inbox);
    size_t send_waiting();

    ControlLoop& loop_;
    Gate gate_;
    PortSet plugged_ = 0;
    alignas(cache_line) PortSet waiting_ = 0;  // Those with packets queued.
    std::array<Slot, last_switch_port + 1> slots_;
    ForwardingTables tables_;
};

}  // namespace ipath
