#pragma once

#include <optional>
#include <string>

#include "ipath/ipath_pmd/link/inspector.hpp"
#include "ipath/ipath_pmd/link/mesh.hpp"

namespace ipath {

IPATH_COUNTER_NAMES(LinkCounter, link_resets, rx_drop_bad_frame, tx_drop_link_down, tx_drop_control_backlog)

// What the InfiniPath chip was: it moves packets to one other end, and sees to the CRCs.
//
// Data goes through the mesh's rings. MADs, ARP and ND take the control path, from one control lcore to the
// other, so they neither wait behind data nor depend on a queue being polled. It belongs to the control
// lcore.
class Link : Pinned {
public:
    // Neither is called from inside one of the link's own calls.
    struct Events {
        std::function<void()> changed;  // is_up() has.
        std::function<void(Bytes packet)> received;
    };

    virtual ~Link() = default;

    // Set once, before start().
    void report_to(Events events) { events_ = std::move(events); }
    // It is down until started. stop() takes it down at once, with no event.
    virtual void start() = 0;
    virtual void stop() = 0;

    [[nodiscard]] virtual bool is_up() const = 0;
    [[nodiscard]] virtual std::string why_down() const = 0;
    [[nodiscard]] virtual ibv_mtu max_mtu() const { return IBV_MTU_4096; }
    // The other end's GUID, where the link knows it to be an adapter's port and not a switch.
    [[nodiscard]] virtual std::optional<Guid> adapter_peer() const { return std::nullopt; }
    // The port's IP addresses if the link is RoCE, which has no subnet manager to give it any.
    [[nodiscard]] virtual std::vector<Gid> roce_gids() const { return {}; }

    // Sends a packet (LRH through padding) by the control path, or counts a drop.
    void send(Bytes packet);

    [[nodiscard]] Mesh& mesh() { return mesh_; }
    [[nodiscard]] Inspector& inspector() { return inspector_; }
    virtual void report(Tally& tally) const;

protected:
    explicit Link(ControlLoop& loop);

    // Frames run from the LRH through the VCRC.
    virtual void transmit(Bytes frame) = 0;
    void deliver(Bytes frame);
    // Drops the other end and starts afresh.
    virtual void reset(const std::string& cause) = 0;

    void attach_mesh(Mesh::Tell tell) {
        mesh_.attach_peer(std::move(tell), inspector_.has_work() ? &inspector_ : nullptr);
    }
    void announce_change() const { events_.changed(); }
    void count(LinkCounter counter) { counters_.add(counter); }

private:
    Events events_;
    Counters<LinkCounter> counters_;
    Inspector inspector_;
    Mesh mesh_;
};

}  // namespace ipath
