#include "ipath/fabric/port_registry.hpp"

#include <filesystem>
#include <mutex>

#include <fmt/core.h>

#include "ipath/core/error.hpp"
#include "ipath/fabric/subnet_manager.hpp"
#include "ipath/ipath_pmd/link/cable.hpp"
#include "ipath/ipath_pmd/link/shm_link.hpp"
#include "ipath/ipath_pmd/port/soft_port.hpp"
#include "ipath/ipath_pmd/roce/link.hpp"
#include "ipath/ipath_pmd/verbs/verbs_port.hpp"

namespace ipath {
namespace {

using LinkKind = PortOptions::LinkKind;
using SmChoice = PortOptions::SubnetManager;

// A port and what lives as long as it does.
struct OpenPort {
    ControlLoop* loop;
    PortOptions options;
    FileDescriptor seat;
    std::unique_ptr<Port> port;
    std::unique_ptr<SubnetManager> subnet_manager;
};

// Two spellings of one path name one link.
PortOptions normalized(PortOptions options) {
    std::error_code unreadable;  // Opening the link will say so better.
    if (options.kind != LinkKind::shm) return options;
    const auto path =
        std::filesystem::weakly_canonical(std::filesystem::absolute(options.target), unreadable);
    if (!unreadable) options.target = path;
    return options;
}

std::unique_ptr<SoftPort> make_soft_port(ControlLoop& loop, const PortOptions& options,
                                         std::unique_ptr<Link> link, Guid guid) {
    if (options.capture) link->inspector().capture_to(std::make_unique<Capture>(loop, *options.capture));
    return std::make_unique<SoftPort>(loop, options.link(), std::move(link), guid);
}

void open_shm(OpenPort& entry, const PortOptions& options) {
    check_socket_path(options.target);
    ShmSeat seat =
        options.guid ? ShmSeat{*options.guid} : ShmSeat::take(entry.options.target, options.identity);
    entry.seat = std::move(seat.lock);
    auto link = std::make_unique<ShmLink>(
        *entry.loop, ShmLink::Options{options.target, seat.guid, options.crc.value_or(false)});
    const auto has_lower_guid = [link = link.get(), guid = seat.guid] { return guid < link->adapter_peer(); };
    entry.port = make_soft_port(*entry.loop, options, std::move(link), seat.guid);
    if (options.sm.value_or(SmChoice::automatic) == SmChoice::automatic)
        entry.subnet_manager =
            std::make_unique<SubnetManager>(*entry.port, SubnetManager::Options{.wanted = has_lower_guid});
}

void open_on_device(OpenPort& entry, const PortOptions& options, std::unique_ptr<DeviceLink> link) {
    const Guid guid = options.guid.value_or(link->default_guid());
    entry.port = make_soft_port(*entry.loop, options, std::move(link), guid);
}

void assemble(OpenPort& entry, const PortOptions& options) {
    switch (options.kind) {
    case LinkKind::shm:
        open_shm(entry, options);
        break;
    case LinkKind::cable:
        open_on_device(entry, options, open_cable(*entry.loop, options.target));
        break;
    case LinkKind::roce:
        open_on_device(entry, options, roce::open_link(*entry.loop, options.target, options.roce));
        break;
    case LinkKind::verbs:
        entry.port = verbs::open_port(*entry.loop, verbs::PortName::parse(options.target));
        break;
    }
    if (options.sm == SmChoice::on) entry.subnet_manager = std::make_unique<SubnetManager>(*entry.port);
}

bool is_named_by(const OpenPort& entry, const PortOptions& options) {
    return entry.options.link() == options.link() &&
           (options.guid ? *options.guid == entry.port->attributes().guid() : !entry.options.guid);
}

// A later user may leave an option out, but not ask for something else than the port has.
void check_agreement(const PortOptions& first, const PortOptions& later) {
    const auto check = [&](std::string_view key, bool differs) {
        if (differs)
            throw SetupError{
                fmt::format("{} is already open with another {}", later.link(), key),
                fmt::format("give all its users the same {}, or give this one its own guid", key)};
    };
    check("crc", later.crc && later.crc != first.crc.value_or(first.kind != LinkKind::shm));
    check("sm", later.sm && later.sm != first.sm.value_or(SmChoice::automatic));
    check("ip, gateway, vlan, tclass or mtu", later.roce != first.roce);
    check("capture", later.capture && later.capture != first.capture);
}

}  // namespace

std::shared_ptr<Port> open_port(ControlLoop& loop, const PortOptions& options) {
    // Each loop's lock covers its own ports, but not the list, which all loops share.
    static std::mutex mutex;
    static std::multimap<const ControlLoop*, std::weak_ptr<OpenPort>> registry;

    options.validate();
    const PortOptions key = normalized(options);
    const std::scoped_lock lock{mutex};
    std::erase_if(registry, [](const auto& entry) { return entry.second.expired(); });
    for (auto [next, end] = registry.equal_range(&loop); next != end; ++next)
        if (const auto entry = next->second.lock(); is_named_by(*entry, key)) {
            check_agreement(entry->options, options);
            return {entry, entry->port.get()};
        }

    const auto entry = std::make_shared<OpenPort>(OpenPort{&loop, key});
    assemble(*entry, options);
    registry.emplace(&loop, entry);
    return {entry, entry->port.get()};
}

}  // namespace ipath
