#include <fmt/core.h>

#include "ipath/core/error.hpp"
#include "ipath/core/number.hpp"
#include "ipath/fabric/port_registry.hpp"
#include "ipath/ipath_pmd/verbs/verbs_port.hpp"

namespace ipath {
namespace {

using LinkKind = PortOptions::LinkKind;

constexpr std::array<std::string_view, 4> link_prefixes{"shm:", "cable:", "verbs:", "roce:"};
constexpr const char* link_choices =
    "use shm:PATH, cable:ETHDEV or verbs:DEVICE/PORT, or without IPoIB, roce:ETHDEV";

SetupError not_a(std::string_view what, std::string_view value, const std::string& remedy) {
    return SetupError{fmt::format("\"{}\" is not {}", value, what), remedy};
}

LinkKind parse_link_kind(std::string_view link) {
    for (size_t kind = 0; kind < link_prefixes.size(); ++kind)
        if (link.starts_with(link_prefixes[kind]) && link != link_prefixes[kind]) return LinkKind(kind);
    throw not_a("a link", link, link_choices);
}

Guid parse_guid(std::string_view text) {
    const auto value = parse_number<uint64_t>(text);
    if (!value || *value == 0)
        throw not_a("a GUID", text, "use a 64-bit number other than 0, such as 0x0200000000000001");
    return Guid{*value};
}

bool parse_crc(std::string_view text) {
    if (text != "on" && text != "off") throw not_a("a choice for crc", text, "use on or off");
    return text == "on";
}

PortOptions::SubnetManager parse_sm(std::string_view text) {
    using enum PortOptions::SubnetManager;
    if (text == "auto") return automatic;
    if (text != "on" && text != "off") throw not_a("a choice for sm", text, "use auto, on or off");
    return text == "on" ? on : off;
}

}  // namespace

void PortOptions::set(std::string_view key, std::string_view value) {
    if (key == "link") {
        kind = parse_link_kind(value);
        target = value.substr(link_prefixes[raw(kind)].size());
    } else if (key == "guid") {
        guid = parse_guid(value);
    } else if (key == "crc") {
        crc = parse_crc(value);
    } else if (key == "sm") {
        sm = parse_sm(value);
    } else if (key == "capture") {
        if (value.empty()) throw SetupError{"capture has no file", "name one to write, such as ib.pcap"};
        capture = value;
    } else if (!roce.set(key, value)) {
        throw not_a("a port option", key, "use link, guid, crc, sm or capture");
    }
}

void PortOptions::validate() const {
    if (target.empty()) throw SetupError{"no link is given", link_choices};
    if (kind != LinkKind::shm && crc == false)
        throw SetupError{link() + " always has CRCs", "leave crc out; it is for shm links"};
    if (kind == LinkKind::roce) {
        if (sm == SubnetManager::on) throw SetupError{"RoCE has no subnet manager", "leave sm out"};
        return roce.validate();
    }
    if (roce != roce::Options{})
        throw SetupError{link() + " has been given an option of RoCE's", "leave it out, or use roce:ETHDEV"};
    if (kind != LinkKind::verbs) return;
    verbs::PortName::parse(target);
    if (sm == SubnetManager::on)
        throw SetupError{"we never run a subnet manager on a real fabric", "leave sm out, and use OpenSM"};
    if (guid) throw SetupError{"a real adapter has its own GUID", "leave guid out"};
    if (capture) throw SetupError{"a real adapter's packets cannot be captured here", "leave capture out"};
}

void PortOptions::validate_for_ipoib() const {
    if (kind == LinkKind::roce) throw SetupError{"RoCE has no InfiniBand port, and no IPoIB", link_choices};
    validate();
}

std::string PortOptions::link() const { return std::string{link_prefixes[raw(kind)]} + target; }

}  // namespace ipath
