#pragma once

#include "ipath/ipoib/ethdev/prober.hpp"

namespace ipoib::ethdev {

IPATH_COUNTER_NAMES(TranslatorDrop, rx_drop_bad_arp_or_nd, tx_drop_bad_arp_or_nd, tx_drop_unknown_alias)

// Carries ARP and ND between the application's Ethernet and the link, and follows the groups that the
// application listens to. It belongs to the control lcore.
class Translator : Pinned {
public:
    static constexpr size_t max_snooped_groups = 1024;

    // `deliver` gives the application a frame.
    Translator(Engine& engine, const Settings& settings, Learned& learned,
               std::function<void(Bytes)> deliver);

    [[nodiscard]] Aliases& aliases() { return aliases_; }

    // EngineOptions::overhear.
    void from_link(const Arrival& arrival, Bytes body, const std::optional<HardwareAddress>& sender);
    // Takes a frame of ARP, ND, IGMP or MLD. It learns from it, and then sends it unless told not to.
    void from_application(const rte_mbuf* frame, bool send);
    void follow_multicast_list();
    // False if it has no room for another group.
    bool set_membership(const IpAddress& group, bool joined);

    void report(Tally& tally) const;

private:
    void arp_from_link(const Arrival& arrival, Bytes body);
    void nd_from_link(const Arrival& arrival, Bytes body, const std::optional<HardwareAddress>& sender);
    [[nodiscard]] bool concerns_application(bool question, const IpAddress& target) const;
    void deliver(const Mac& destination, const Arrival& arrival, Bytes body) const;
    [[nodiscard]] inet::LinkAddress to_ethernet(const inet::LinkAddress& address);

    void arp_from_application(const Mac& destination, Bytes body);
    void nd_from_application(const Mac& destination, const inet::NdMessage& message, Bytes body);
    [[nodiscard]] inet::LinkAddress to_infiniband(const inet::LinkAddress& mac) const;
    bool send_to_alias(const Mac& alias, bool question, EtherType type, Bytes body);
    void listen_for(const inet::NdMessage& message);

    Engine& engine_;
    const Settings& settings_;
    Learned& learned_;
    std::function<void(Bytes)> deliver_;
    Aliases aliases_;
    Prober prober_;
    std::map<IpAddress, Subscription> snooped_;
    std::vector<Subscription> listed_;
    uint64_t too_many_groups_ = 0;
    Counters<TranslatorDrop> drops_;
};

}  // namespace ipoib::ethdev
