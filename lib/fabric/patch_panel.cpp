#include "ipath/fabric/patch_panel.hpp"

#include "ipath/core/error.hpp"
#include "ipath/core/log.hpp"
#include "ipath/ipath_pmd/link/shm_link.hpp"

namespace ipath {
namespace {

// Those on ports, and those that have yet to say who they are.
constexpr size_t max_connections = 2 * size_t{last_switch_port};
constexpr Duration path_check_interval = 1s;

}  // namespace

PatchPanel::PatchPanel(Switch& owner, const std::string& path)
    : switch_{owner},
      loop_{owner.own_port().loop()},
      path_{path},
      sweeper_{loop_, [this] { closed_.clear(); }},
      listener_{ShmListener::open(loop_, path, std::bind_front(&PatchPanel::accept, this))} {
    if (!listener_)
        throw SetupError{"another process already listens at " + path, "stop it, or name another path",
                         EADDRINUSE};
    keeper_.start(path_check_interval);
}

// An adapter that started at the same moment as we did can replace our socket, and a cleaner can remove it.
void PatchPanel::keep_path() {
    keeper_.start(path_check_interval);
    if (listener_ && listener_->holds_path()) return;
    if (listener_) log::warning("the socket {} has been removed or replaced; making it again", path_);
    listener_.reset();
    try {
        listener_ = ShmListener::open(loop_, path_, std::bind_front(&PatchPanel::accept, this));
    } catch (const SetupError& error) {
        if (std::exchange(last_refusal_, error.what()) != error.what()) log::warning("{}", error.what());
    }
}

PatchPanel::~PatchPanel() {
    for (Connection& connection : connections_) connection.link->stop();
}

void PatchPanel::add_cable(const std::string& name, std::unique_ptr<Link> link) {
    const PortNumber number = seat_for(Guid::none);
    if (number == 0)
        throw SetupError{"no port is free for the cable " + name,
                         fmt::format("use at most {} cables", last_switch_port), ENOSPC};
    Connection& connection = connections_.emplace_back(Connection{std::move(link)});
    plug(connection, number, {.label = "cable:" + name});
    start(connection, &PatchPanel::cable_changed);
}

void PatchPanel::accept(FileDescriptor socket) {
    if (connections_.size() >= max_connections)
        close(*std::ranges::find(connections_, PortNumber{0}, &Connection::number));
    const ShmLink::Options options{path_, switch_.own_port().attributes().guid()};
    start(connections_.emplace_back(Connection{std::make_unique<ShmLink>(loop_, options, std::move(socket))}),
          &PatchPanel::peer_changed);
}

void PatchPanel::start(Connection& connection, void (PatchPanel::*changed)(Connection&)) {
    connection.link->report_to(
        {[this, &connection, changed] { (this->*changed)(connection); },
         [this, &connection](Bytes packet) { switch_.receive(connection.number, packet); }});
    connection.link->start();
}

void PatchPanel::cable_changed(Connection& connection) {
    const Link& link = *connection.link;
    log::info("port {}: {} is {}", connection.number, label(connection.number),
              link.is_up() ? "up" : "down: " + link.why_down());
    switch_.link_changed(connection.number);
}

void PatchPanel::peer_changed(Connection& connection) {
    const auto guid = connection.link->adapter_peer();
    if (!guid) return close(connection);
    try {
        const PortNumber number = seat_for(*guid);
        if (number == 0)
            throw SetupError{fmt::format("all {} ports are in use", last_switch_port), "stop another peer"};
        if (seats_[number].taken)
            throw SetupError{fmt::format("that GUID is already on port {}", number),
                             "give one another guid="};
        plug(connection, number, {.label = to_string(*guid), .guid = *guid});
        log::info("port {}: {} has connected", number, label(number));
    } catch (const SetupError& error) {
        // The peer keeps trying.
        const std::string refusal = fmt::format("refusing {}: {}", to_string(*guid), error.what());
        if (std::exchange(last_refusal_, refusal) != refusal) log::warning("{}", refusal);
        close(connection);
    }
}

// 0 if there is none. The GUID's own port may be taken.
PortNumber PatchPanel::seat_for(Guid guid) const {
    PortNumber best = 0;
    for (PortNumber number = 1; number <= last_switch_port; ++number) {
        const Seat& seat = seats_[number];
        if (guid != Guid::none && seat.guid == guid) return number;
        if (!seat.taken && (best == 0 || seat.vacated < seats_[best].vacated)) best = number;
    }
    return best;
}

void PatchPanel::plug(Connection& connection, PortNumber number, Seat seat) {
    connection.plugged = switch_.plug(number, *connection.link);
    connection.number = number;
    seat.taken = true;
    seats_[number] = std::move(seat);
}

void PatchPanel::close(Connection& connection) {
    connection.link->stop();
    connection.plugged.reset();
    if (connection.number != 0) {
        log::info("port {}: {} has left", connection.number, label(connection.number));
        seats_[connection.number].taken = false;
        seats_[connection.number].vacated = loop_.now();
    }
    const auto is_it = [&](const Connection& other) { return &other == &connection; };
    closed_.splice(closed_.end(), connections_, std::ranges::find_if(connections_, is_it));
    sweeper_.start();
}

}  // namespace ipath
