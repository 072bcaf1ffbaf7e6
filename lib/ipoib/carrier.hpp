#pragma once

#include <set>

#include "ipath/ipoib/address.hpp"
#include "ipath/ipoib/options.hpp"
#include "ipath/rdmacm/sa_client.hpp"

namespace ipoib {

// Decides whether an interface is up: it follows the port, its P_Key and GID tables and the broadcast group,
// and keeps the channel's keys right. It belongs to the control lcore.
class Carrier : Pinned {
public:
    enum class Change : uint8_t {
        up,
        down,
        identity,  // The GID or the partition is another. It is down, and every membership is void.
        flush,     // It stays up, but destinations are stale and paths may be.
    };

    // `changed` is never called from the constructor.
    Carrier(std::string name, Port& port, rdmacm::SaClient& sa, DatagramChannel& channel,
            const Options& options, std::function<void(Change)> changed);

    [[nodiscard]] bool is_up() const { return up_; }
    [[nodiscard]] std::string why_down() const;
    [[nodiscard]] const Gid& gid() const { return gid_; }
    [[nodiscard]] Pkey pkey() const { return pkey_; }
    // As last described. There is one while it is up.
    [[nodiscard]] const std::optional<rdmacm::Group>& broadcast() const { return broadcast_; }
    // The last that it knew, while it is down.
    [[nodiscard]] uint32_t mtu() const;

    // While it is held down it is in no partition, and the port's other users go on.
    void hold_down(bool down);

private:
    [[nodiscard]] std::optional<Gid> find_gid() const;
    [[nodiscard]] std::optional<uint16_t> find_pkey() const;
    [[nodiscard]] std::string why_not_joined() const;
    void follow_port();
    void forget_partition();
    void answered(const tl::expected<rdmacm::Group, rdmacm::SaError>& answer);
    void set_up(bool up);
    void explain();

    const std::string name_;
    Port& port_;
    rdmacm::SaClient& sa_;
    DatagramChannel& channel_;
    const Options options_;
    const std::function<void(Change)> changed_;

    bool up_ = false;
    bool held_down_ = false;
    Gid gid_;
    Pkey pkey_ = Pkey::none;
    std::optional<rdmacm::Group> broadcast_;
    std::optional<uint16_t> refusal_;  // The SA's status.
    unsigned refusals_ = 0;
    std::string last_reason_;
    std::set<std::string> logged_reasons_;

    Timer start_;
    Timer explain_;
    Subscription attachment_;
    Subscription membership_;
    Subscription events_;
};

}  // namespace ipoib
