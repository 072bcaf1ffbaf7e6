#include "ipath/ipoib/cm_network.hpp"

#include <rdma/rdma_cma.h>

#include "ipath/core/error.hpp"

namespace ipoib {
namespace {

// Asks the neighbour cache, at once and then less and less often, until it knows.
class Resolution : Pinned {
public:
    Resolution(Engine& engine, const IpAddress& address, std::function<void(const Gid&)> found)
        : resolver_{engine.resolver()},
          address_{address},
          found_{std::move(found)},
          timer_{engine.loop(), [this] { look(); }} {
        timer_.start();
    }

private:
    void look() {
        constexpr Duration longest_pause = 100ms;
        resolver_.resolve(address_);  // Even of a known neighbour, which is then kept fresh.
        if (const auto known = resolver_.link_address_of(address_))
            return std::exchange(found_, nullptr)(HardwareAddress::of(*known).gid);
        timer_.start(pause_);
        pause_ = std::min(2 * pause_, longest_pause);
    }

    inet::Resolver& resolver_;
    IpAddress address_;
    std::function<void(const Gid&)> found_;
    Duration pause_ = 1ms;
    Timer timer_;
};

class CmNetwork final : public rdmacm::Network {
public:
    explicit CmNetwork(Engine& engine) : engine_{engine} {}

    [[nodiscard]] const std::shared_ptr<Port>& port() const override { return engine_.shared_port(); }
    [[nodiscard]] Pkey pkey() const override { return engine_.carrier().pkey(); }
    [[nodiscard]] bool has_address(const IpAddress& address) const override {
        return engine_.resolver().is_ours(address);
    }
    [[nodiscard]] std::optional<IpAddress> source_for(const IpAddress& destination) const override {
        // A GID can be learnt only for a neighbour, so there is no way through a gateway.
        const inet::Resolver& resolver = engine_.resolver();
        if (!destination.is_multicast() && !resolver.is_on_link(destination)) return std::nullopt;
        const IpAddress source = resolver.source_for(destination);
        return resolver.is_ours(source) ? std::optional{source} : std::nullopt;
    }
    [[nodiscard]] Gid gid_of(const IpAddress& /*own*/) const override { return engine_.carrier().gid(); }
    Subscription on_change(std::function<void()> changed) override {
        using Both = std::pair<Subscription, Subscription>;
        return Subscription{[both = std::make_shared<Both>(engine_.on_change(changed),
                                                           engine_.on_set_addresses(changed))] {}};
    }

    Subscription resolve(const IpAddress& address, std::function<void(const Gid&)> found) override {
        return Subscription{
            [resolution = std::make_shared<Resolution>(engine_, address, std::move(found))] {}};
    }
    Subscription find_path(const rdmacm::PathQuery& query,
                           rdmacm::SaClient::Answer<rdmacm::Path> answer) override {
        return engine_.sa().find_path(query, std::move(answer));
    }

    [[nodiscard]] std::optional<Qkey> qkey(bool ipoib_space) const override {
        if (!ipoib_space) return Qkey{RDMA_UDP_QKEY};
        const auto& broadcast = engine_.carrier().broadcast();
        return broadcast ? std::optional{broadcast->qkey} : std::nullopt;
    }

    Subscription join(const IpAddress& own, const IpAddress& group, bool ipoib_space,
                      rdmacm::JoinRequest::Role role,
                      rdmacm::SaClient::Answer<rdmacm::Group> answer) override {
        std::optional<rdmacm::Group> model = engine_.carrier().broadcast();
        if (!engine_.carrier().is_up() || !model)
            throw SetupError{"the interface is down: " + engine_.carrier().why_down(), {}, ENETDOWN};
        model->qkey = qkey(ipoib_space).value_or(model->qkey);
        // Linux does not ask for the broadcast group's limits in the UDP space, so its groups may have
        // others.
        return engine_.sa().join(
            {mgid_for(group, ipoib_space), gid_of(own), pkey(), role, model, !ipoib_space},
            std::move(answer));
    }

private:
    [[nodiscard]] Gid mgid_for(const IpAddress& group, bool ipoib_space) const {
        constexpr uint32_t sa_assigned = 0xff10'a01b;
        constexpr uint8_t rdma_cm_signature = 0x01;
        // The wildcard asks the SA to choose, and what it chose is then written as an IPv6 address.
        if (!group.is_multicast()) return {};
        if ((load<BigEndian<uint32_t>>(group.bytes.data()).get() & 0xfff0'ffff) == sa_assigned)
            return load<Gid>(&group);
        Gid mgid = mgid_of(group, pkey());
        if (!ipoib_space) mgid.bytes[3] = rdma_cm_signature;
        return mgid;
    }

    Engine& engine_;
};

}  // namespace

std::shared_ptr<rdmacm::Network> make_cm_network(Engine& engine) {
    return std::make_shared<CmNetwork>(engine);
}

}  // namespace ipoib
