#include "ipath/rdmacm/roce_network.hpp"

#include <rdma/rdma_cma.h>

#include "ipath/core/error.hpp"
#include "ipath/inet/adjacency.hpp"
#include "ipath/ipath_pmd/port/soft_port.hpp"
#include "ipath/ipath_pmd/roce/headers.hpp"
#include "ipath/ipath_pmd/roce/link.hpp"

// RoCE has no SA: a GID is an IP address, and the port itself knows all that there is to a path or a group.
namespace rdmacm {
namespace {

using namespace ipath;  // NOLINT(google-build-using-namespace)

// 67 ms each way, so that a lost tail is sent again after 268 ms or so. Linux waits for 2 s.
constexpr uint8_t packet_lifetime = 14;

roce::Host& host_of(Port& port) {
    if (!port.attributes().is_roce) throw SetupError{port.name() + " is not a RoCE port", "use roce:ETHDEV"};
    auto& link = dynamic_cast<DeviceLink&>(dynamic_cast<SoftPort&>(port).link());
    return dynamic_cast<roce::Host&>(link.framing());
}

class RoceNetwork final : public Network {
public:
    explicit RoceNetwork(std::shared_ptr<Port> port) : port_{std::move(port)}, host_{host_of(*port_)} {}

    [[nodiscard]] const std::shared_ptr<Port>& port() const override { return port_; }
    [[nodiscard]] Pkey pkey() const override { return Pkey::default_full; }
    [[nodiscard]] bool has_address(const IpAddress& address) const override {
        return port_->attributes().owns(roce::gid_of(address));
    }

    [[nodiscard]] std::optional<IpAddress> source_for(const IpAddress& destination) const override {
        const auto hop = host_.next_hop(destination);
        if (!hop) return std::nullopt;
        std::optional<IpAddress> same_family;
        for (const inet::Prefix& own : host_.options().addresses) {
            if (own.contains(*hop) && own.address.is_link_local() == destination.is_link_local())
                return own.address;
            if (!same_family && own.address.family() == destination.family()) same_family = own.address;
        }
        return destination.is_link_local() ? host_.interface().link_local_address() : same_family;
    }

    // A loopback address stands for the port's first.
    [[nodiscard]] Gid gid_of(const IpAddress& own) const override {
        return has_address(own) ? roce::gid_of(own) : port_->attributes().gids.front();
    }
    Subscription on_change(std::function<void()> /*changed*/) override { return {}; }  // They never do.

    // The GID is known already. As on Linux, the answer waits for the next hop's MAC.
    Subscription resolve(const IpAddress& address, std::function<void(const Gid&)> found) override {
        const auto neighbor = host_.interface().neighbor(host_.next_hop(address).value());
        Subscription poller = port_->loop().poll([target = neighbor.get(), address, found]() mutable {
            if (found && inet::is_resolved(target->use()))
                std::exchange(found, nullptr)(roce::gid_of(address));
            return false;
        });
        return holding(neighbor, std::move(poller));
    }

    Subscription find_path(const PathQuery& query, SaClient::Answer<Path> answer) override {
        return holding(later([this, query, answer] {
            if (port_->attributes().state != IBV_PORT_ACTIVE)
                return answer(tl::unexpected{SaError{SaError::Kind::port_down}});
            answer(Path{way(query.sgid, query.dgid, query.traffic_class), query.sgid, query.dgid,
                        Lid::permissive, pkey(), port_->attributes().active_mtu, packet_lifetime});
        }));
    }

    [[nodiscard]] std::optional<Qkey> qkey(bool ipoib_space) const override {
        return ipoib_space ? std::nullopt : std::optional{Qkey{RDMA_UDP_QKEY}};
    }

    Subscription join(const IpAddress& own, const IpAddress& group, bool ipoib_space, JoinRequest::Role role,
                      SaClient::Answer<Group> answer) override {
        if (ipoib_space) throw SetupError{"RoCE has no IPoIB", "use RDMA_PS_UDP"};
        if (!group.is_multicast()) throw SetupError{"RoCE has no SA to choose a group", "name an IP group"};
        if (own.family() != group.family())
            throw SetupError{to_string(group) + " is not of the family of " + to_string(own),
                             "bind to an address of the group's family"};
        if (port_->attributes().state != IBV_PORT_ACTIVE)
            throw SetupError{"the port is down: " + port_->why_down(), {}, ENETDOWN};
        const Gid mgid = roce::gid_of(group);
        const Group joined{mgid,   way(gid_of(own), mgid, 0),      Qkey{RDMA_UDP_QKEY},
                           pkey(), port_->attributes().active_mtu, packet_lifetime};
        return holding(role == JoinRequest::Role::full ? host_.interface().join(group) : Subscription{},
                       later([joined, answer] { answer(joined); }));
    }

private:
    template <class... Parts>
    static Subscription holding(Parts... parts) {
        return Subscription{[held = std::make_shared<std::tuple<Parts...>>(std::move(parts)...)] {}};
    }

    [[nodiscard]] std::unique_ptr<Timer> later(std::function<void()> call) const {
        auto timer = std::make_unique<Timer>(port_->loop(), std::move(call));
        timer->start();
        return timer;
    }

    // The traffic class is spelt out, because the passive side adopts the one in the REQ.
    [[nodiscard]] AddressVector way(const Gid& from, const Gid& to, uint8_t traffic_class) const {
        if (traffic_class == 0) traffic_class = host_.options().traffic_class;
        return {.dlid = Lid::permissive,
                .global = GlobalRoute{from, to, 0, traffic_class, roce::default_hop_limit}};
    }

    std::shared_ptr<Port> port_;
    roce::Host& host_;
};

}  // namespace

std::shared_ptr<Network> make_roce_network(std::shared_ptr<Port> port) {
    return std::make_shared<RoceNetwork>(std::move(port));
}

}  // namespace rdmacm
