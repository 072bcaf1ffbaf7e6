#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ipath/core/clock.hpp"
#include "ipath/inet/address.hpp"

// A configuration as understood: checked, with defaults and next hops' ports filled in.
namespace ipath::router {

inline constexpr std::string_view default_socket = "/run/ipoib-fwd.sock";
inline constexpr uint32_t default_ethernet_mtu = 1500;

// What cannot change while a port is open, the IPoIB mode apart.
struct Attachment {
    [[nodiscard]] bool is_infiniband() const { return infiniband.contains("link"); }
    bool operator==(const Attachment&) const = default;
    // Whether an open port can change from one to the other, as only the IPoIB mode does.
    [[nodiscard]] bool is_compatible_with(Attachment other) const {
        Attachment ours = *this;
        ours.infiniband.erase("mode");
        other.infiniband.erase("mode");
        return ours == other;
    }

    // The keys of PortOptions and ipoib::Options that were given, each in one spelling.
    std::map<std::string, std::string, std::less<>> infiniband;
    std::string device;  // On an InfiniBand port, the cable's.
    std::vector<std::string> bond;
    std::string parent;  // The port whose device a VLAN is on.
    std::optional<uint16_t> vlan;
    std::optional<uint32_t> mtu;  // Ethernet's.
    std::optional<inet::LinkAddress> mac;
    std::vector<unsigned> lcores;  // Who polls each receive queue. If empty, the router chooses.
    std::optional<unsigned> queues;
    std::optional<unsigned> mbufs;
};

struct PortConfig {
    bool operator==(const PortConfig&) const = default;

    std::string name;
    Attachment attachment;
    std::vector<inet::Prefix> addresses;
    bool clamp_mss = false;
    std::string tap;  // Its name in the kernel, if it is mirrored there.
};

struct RouteConfig {
    enum class Type : uint8_t { unicast, blackhole, unreachable };
    static constexpr std::array<std::string_view, 3> type_names{"unicast", "blackhole", "unreachable"};

    struct Gateway {
        bool operator==(const Gateway&) const = default;

        std::string port;
        std::optional<inet::IpAddress> via;
    };

    bool operator==(const RouteConfig&) const = default;

    inet::Prefix to;
    Type type = Type::unicast;
    std::vector<Gateway> gateways;
};

struct NeighborConfig {
    bool operator==(const NeighborConfig&) const = default;

    std::string port;
    inet::IpAddress address;
    inet::LinkAddress link_address;
};

struct IcmpLimits {
    bool operator==(const IcmpLimits&) const = default;

    unsigned errors_per_second = 1000;
    unsigned echoes_per_second = 10'000;
};

struct MetricsConfig {
    bool operator==(const MetricsConfig&) const = default;

    inet::IpAddress address = inet::IpAddress::parse("127.0.0.1");
    uint16_t port = 0;
};

struct Config {
    bool operator==(const Config&) const = default;

    std::optional<std::string> socket;  // If it is not named, the router can do without one.
    std::optional<MetricsConfig> metrics;
    IcmpLimits icmp;
    Duration idle_sleep = 100us;
    std::vector<PortConfig> ports;
    std::vector<RouteConfig> routes;
    std::vector<NeighborConfig> neighbors;
};

// These throw a SetupError that reads "FILE:LINE: cause; remedy". They touch no device.
Config read_config(const std::string& path);
Config parse_config(std::string_view text, const std::string& path);

// TOML that reads back as the same configuration.
std::string to_string(const Config& config);

}  // namespace ipath::router
