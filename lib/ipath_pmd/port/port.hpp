#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ipath/core/control_loop.hpp"
#include "ipath/core/counters.hpp"
#include "ipath/ipath_pmd/wire/mad.hpp"
#include "ipath/ipath_pmd/wire/packet.hpp"

namespace ipath {

class DatagramChannel;
struct DatagramOptions;
class ConnectedChannel;
struct ConnectedOptions;
class ProtectionDomain;
class VerbsQueue;

// What the subnet manager has made of a port.
struct PortAttributes {
    ibv_port_state state = IBV_PORT_DOWN;
    Guid node_guid{};
    Lid lid{};
    uint8_t lmc = 0;
    Lid sm_lid{};
    uint8_t sm_sl = 0;
    uint8_t subnet_timeout = 0;
    ibv_mtu max_mtu = IBV_MTU_4096;
    ibv_mtu active_mtu = IBV_MTU_4096;
    ibv_rate rate = IBV_RATE_MAX;
    std::vector<Gid> gids;    // Never empty: the first has the port GUID. Unused entries have GUID 0.
    std::vector<Pkey> pkeys;  // By index.
    // Then it has no LID and no subnet manager, and its GIDs are its IP addresses.
    bool is_roce = false;

    [[nodiscard]] Guid guid() const { return is_roce ? node_guid : gids.front().guid(); }
    [[nodiscard]] bool owns(Lid other) const {
        return lid != Lid::none && raw(other) >> lmc == raw(lid) >> lmc;
    }

    [[nodiscard]] bool owns(const Gid& other) const {
        if (is_roce) return std::find(gids.begin(), gids.end(), other) != gids.end();
        const auto is_it = [&](const Gid& gid) { return gid == other || Gid::of(gid.guid()) == other; };
        return other.guid() != Guid::none && std::any_of(gids.begin(), gids.end(), is_it);
    }

    // Where this partition is in the table, preferring full membership.
    [[nodiscard]] std::optional<uint16_t> index_of(Pkey partition) const {
        std::optional<uint16_t> found;
        for (size_t i = 0; i < pkeys.size(); ++i)
            if (same_partition(pkeys[i], partition) && (!found || pkeys[i] > pkeys[*found]))
                found = uint16_t(i);
        return found;
    }
};

// Raised after attributes() has changed.
enum class PortEvent : uint8_t {
    active,
    down,  // Any state but Active, each time that the state changes.
    lid_change,
    sm_change,
    client_reregister,
    pkey_change,
    gid_change,
    removed,
};

// The way to another port.
struct AddressVector {
    Lid dlid{};
    uint8_t sl = 0;
    uint8_t source_path_bits = 0;
    ibv_rate rate = IBV_RATE_MAX;
    std::optional<GlobalRoute> global;

    bool operator==(const AddressVector&) const = default;
};

// Where a MAD goes to, or came from. The class says whether it uses QP0 or QP1 at this end.
struct MadAddress {
    Lid lid{};
    Qpn qpn = Qpn::gsi;
    uint8_t sl = 0;
    uint16_t pkey_index = 0;
    std::optional<GlobalRoute> global;  // As a reply would need it.
};

// One user of a management class. MADs are single and unreliable: retries and RMPP are the user's.
class MadAgent : Pinned {
public:
    struct Options {
        uint8_t management_class;
        uint8_t class_version;
        // The methods that it serves. One agent has each; responses go to whichever asked.
        std::vector<uint8_t> served_methods;
        // Never called from inside send(). It may destroy the agent.
        std::function<void(const Mad&, const MadAddress& from)> received;
        // The port shows IsSM while the agent lives, and tells the master SM of the change with trap 144.
        bool is_subnet_manager = false;
    };

    virtual ~MadAgent() = default;

    // The top half of a request's transaction ID is replaced with the agent's own number. A software port
    // spares Sends, but Linux does not. Match responses by the bottom half.
    virtual void send(const Mad& mad, const MadAddress& to) = 0;
};

// The SA keeps one membership for a port, however many programs use it. While this lives, a leave by the
// port's other users does not end ours.
class SharedMembership : Pinned {
public:
    virtual ~SharedMembership() = default;

    // If so, do not tell the SA to leave, which could silence the others: just destroy this.
    [[nodiscard]] virtual bool is_shared() const = 0;
};

// An InfiniBand port, of the software HCA or of a real one. It belongs to its control loop, and outlives the
// agents, channels and subscriptions that it gives out.
class Port : Pinned {
public:
    virtual ~Port() = default;

    [[nodiscard]] ControlLoop& loop() const { return loop_; }
    // Its link=, for messages.
    [[nodiscard]] const std::string& name() const { return name_; }
    [[nodiscard]] virtual const PortAttributes& attributes() const = 0;
    // For a port that is not Active: the cause and the remedy, in one line.
    [[nodiscard]] virtual std::string why_down() const = 0;
    virtual void report(Tally& tally) const = 0;

    Subscription on_event(std::function<void(PortEvent)> handler) {
        return events_.subscribe(std::move(handler));
    }

    // A software port's link is up only while somebody holds one of these, so that peers do not send to a
    // program that is still starting.
    virtual Subscription enable() = 0;

    virtual std::unique_ptr<MadAgent> open_agent(MadAgent::Options options) = 0;
    virtual std::unique_ptr<DatagramChannel> open_datagram(const DatagramOptions& options) = 0;

    // A port with no connected transport refuses these.
    virtual std::unique_ptr<ConnectedChannel> open_connected(const ConnectedOptions& options);
    virtual std::unique_ptr<ProtectionDomain> open_domain();
    virtual std::unique_ptr<VerbsQueue> open_queue();

    // For a full member, or a send-only full member. Null where the port has no other users.
    virtual std::unique_ptr<SharedMembership> share_membership(const Gid& /*mgid*/, Pkey,
                                                               bool /*send_only*/) {
        return nullptr;
    }
    // Whether datagram channels fill in the checksums of IPv4 packets whose ol_flags ask for it, and mark
    // those that arrive with good ones.
    [[nodiscard]] virtual bool offloads_checksums() const { return false; }

protected:
    Port(ControlLoop& loop, std::string name) : loop_{loop}, name_{std::move(name)} {}
    void raise(PortEvent event) const { events_.emit(event); }

private:
    ControlLoop& loop_;
    std::string name_;
    Signal<PortEvent> events_;
};

}  // namespace ipath
