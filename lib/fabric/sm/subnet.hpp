#pragma once

#include <map>
#include <optional>

#include "ipath/ipath_pmd/wire/sa.hpp"

namespace ipath::sm {

// 4.096 us * 2^18, about a second, as OpenSM has it: a software port may well be descheduled for long.
inline constexpr uint8_t packet_lifetime = 18;

// A port that has a LID.
struct Endpoint {
    Guid guid;
    Lid lid;
    uint8_t exit;  // The port of the SM's own node that leads to it.
    ibv_mtu mtu;
    ibv_rate rate;
    bool must_reregister = false;
};

// The ports that are there now, and the LIDs of those that have been.
class Subnet {
public:
    static constexpr Lid last_lid{1023};

    // Notes a LID that a port already has, if nobody else has been given it.
    void adopt(Guid guid, Lid lid);
    // The same for one GUID every time. When LIDs run out, those of absent ports are reused.
    Lid lid_for(Guid guid);

    [[nodiscard]] const Endpoint* find(Lid lid) const;
    [[nodiscard]] const Endpoint* find(const Gid& gid) const;

    std::map<Guid, Endpoint> endpoints;

private:
    [[nodiscard]] std::optional<Lid> known_lid(Guid guid) const;

    std::map<Lid, Guid> owners_;
};

// The values that an MTU or a rate can have, from the least.
using Scale = std::span<const uint8_t>;
inline constexpr std::array<uint8_t, 5> mtus{IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048,
                                             IBV_MTU_4096};
inline constexpr std::array<uint8_t, 9> rates{IBV_RATE_2_5_GBPS, IBV_RATE_5_GBPS,  IBV_RATE_10_GBPS,
                                              IBV_RATE_20_GBPS,  IBV_RATE_30_GBPS, IBV_RATE_40_GBPS,
                                              IBV_RATE_60_GBPS,  IBV_RATE_80_GBPS, IBV_RATE_120_GBPS};

// Values that are not on the scale are above it.
bool is_below(Scale scale, uint8_t value, uint8_t other);
uint8_t lesser(Scale scale, uint8_t value, uint8_t other);

// What a request asks of an MTU or a rate.
class Wish {
public:
    // `value_bit` is the value's bit in the component mask. Its selector's is the one below.
    Wish(Scale scale, Selected field, uint64_t components, uint64_t value_bit);

    [[nodiscard]] bool allows(uint8_t value) const;
    // The most that it allows, up to `limit`.
    [[nodiscard]] std::optional<uint8_t> best_up_to(uint8_t limit) const;

private:
    Scale scale_;
    uint8_t selector_ = UMAD_SA_SELECTOR_LARGEST_AVAIL;
    uint8_t value_;
};

}  // namespace ipath::sm
