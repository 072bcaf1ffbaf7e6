#pragma once

#include <list>

#include "ipath/fabric/switch.hpp"
#include "ipath/ipath_pmd/link/shm_socket.hpp"

namespace ipath {

// Owns a switch's links and decides which port each is on. Cables keep theirs. An shm peer gets the port that
// its GUID had before, or else the one that has been free the longest. It belongs to the control lcore.
class PatchPanel : Pinned {
public:
    // Listens at `path`. Throws SetupError, also if another process does.
    PatchPanel(Switch& owner, const std::string& path);
    ~PatchPanel();

    // On the next free port. Throws SetupError if there is none.
    void add_cable(const std::string& name, std::unique_ptr<Link> link);

    // What is or was last on a port, or nothing if it has never been used.
    [[nodiscard]] const std::string& label(PortNumber number) const { return seats_.at(number).label; }

private:
    struct Connection {
        std::unique_ptr<Link> link;
        PortNumber number = 0;  // Until it has one.
        Subscription plugged;
    };
    struct Seat {
        std::string label;
        Guid guid = Guid::none;
        bool taken = false;
        Instant vacated{};
    };

    void keep_path();
    void accept(FileDescriptor socket);
    void start(Connection& connection, void (PatchPanel::*changed)(Connection&));
    void cable_changed(Connection& connection);
    void peer_changed(Connection& connection);
    [[nodiscard]] PortNumber seat_for(Guid guid) const;
    void plug(Connection& connection, PortNumber number, Seat seat);
    void close(Connection& connection);

    Switch& switch_;
    ControlLoop& loop_;
    std::string path_;
    std::array<Seat, last_switch_port + 1> seats_;
    std::string last_refusal_;
    std::list<Connection> connections_;
    std::list<Connection> closed_;  // A link cannot be destroyed from its own event.
    Timer sweeper_;
    Timer keeper_{loop_, [this] { keep_path(); }};
    std::unique_ptr<ShmListener> listener_;
};

}  // namespace ipath
