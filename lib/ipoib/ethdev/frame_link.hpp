#pragma once

#include "ipath/ipoib/datapath.hpp"
#include "ipath/ipoib/ethdev/translator.hpp"

namespace ipoib::ethdev {

// The inet::TransmitLink for Ethernet frames: it says where each goes, and never writes to one.
class FrameLink : public Transmitter {
public:
    FrameLink(Engine& engine, size_t queue, const Arguments& arguments, Translator& translator);

    bool key(const rte_mbuf* frame, IpAddress& key) const { return classify(frame, key) == Kind::data; }
    struct TypeOf {
        EtherType operator()(const rte_mbuf* frame) const {
            return load<EthernetHeader>(first_segment(frame).data()).type.get();
        }
    };
    Stager<TypeOf> stager() { return Stager<TypeOf>{*this}; }
    bool divert(rte_mbuf* frame, inet::Target target);

    // Stages the frames at the front of up to max_burst that can leave at once, and says how many. It looks
    // only at the first of each train that goes one way. Nothing may be on hold.
    size_t stage_usual(Burst frames);

    // For frames that a link that is down refuses: an application announces its groups only once or twice.
    [[gnu::cold]] void snoop(Burst frames);

private:
    enum class Kind : uint8_t { data, control, runt, unsupported, unknown_alias, no_route };

    // A prefix, ready for comparing with whole words.
    struct Subnet {
        explicit Subnet(const inet::Prefix& prefix);
        [[nodiscard]] bool contains(const IpAddress& address) const {
            return ((address.half(0) ^ network.half(0)) & mask.half(0)) == 0 &&
                   ((address.half(1) ^ network.half(1)) & mask.half(1)) == 0;
        }
        IpAddress network;
        IpAddress mask{};
    };

    template <class Header>
    size_t stage_train(Stager<TypeOf>& stage, Burst frames, size_t slot, const IpAddress& key) const;
    [[nodiscard]] bool is_on_link(const IpAddress& destination) const;
    Kind classify(const rte_mbuf* frame, IpAddress& key) const;
    Kind route(const Mac& mac, const IpAddress& destination, IpAddress& key) const;

    const inet::AdjacencyTable& table_;
    std::vector<Subnet> subnets_;
    std::array<std::optional<IpAddress>, 2> gateways_;  // By family.
    inet::PuntQueue to_control_;
};

}  // namespace ipoib::ethdev
