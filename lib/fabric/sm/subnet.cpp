#include "ipath/fabric/sm/subnet.hpp"

#include <algorithm>

namespace ipath::sm {

std::optional<Lid> Subnet::known_lid(Guid guid) const {
    for (const auto& [lid, owner] : owners_)
        if (owner == guid) return lid;
    return std::nullopt;
}

void Subnet::adopt(Guid guid, Lid lid) {
    if (lid != Lid::none && lid <= last_lid && !known_lid(guid)) owners_.emplace(lid, guid);
}

Lid Subnet::lid_for(Guid guid) {
    if (const auto lid = known_lid(guid)) return *lid;
    // A switch has far fewer ports than there are LIDs, so this frees some.
    if (owners_.size() == raw(last_lid))
        std::erase_if(owners_, [this](const auto& entry) { return !endpoints.contains(entry.second); });
    uint16_t lid = 1;
    while (!owners_.emplace(Lid{lid}, guid).second) ++lid;
    return Lid{lid};
}

const Endpoint* Subnet::find(Lid lid) const {
    const auto owner = owners_.find(lid);
    return owner == owners_.end() ? nullptr : find(Gid::of(owner->second));
}

const Endpoint* Subnet::find(const Gid& gid) const {
    const auto found = endpoints.find(gid.guid());
    return found != endpoints.end() && gid.prefix() == Gid::default_prefix ? &found->second : nullptr;
}

bool is_below(Scale scale, uint8_t value, uint8_t other) {
    return std::ranges::find(scale, value) < std::ranges::find(scale, other);
}

uint8_t lesser(Scale scale, uint8_t value, uint8_t other) {
    return is_below(scale, other, value) ? other : value;
}

Wish::Wish(Scale scale, Selected field, uint64_t components, uint64_t value_bit)
    : scale_{scale}, value_{field.value()} {
    if ((components & value_bit) == 0) return;
    selector_ = (components & value_bit >> 1) != 0 ? field.selector() : uint8_t{UMAD_SA_SELECTOR_EXACTLY};
}

bool Wish::allows(uint8_t value) const {
    switch (selector_) {
    case UMAD_SA_SELECTOR_GREATER_THAN:
        return is_below(scale_, value_, value);
    case UMAD_SA_SELECTOR_LESS_THAN:
        return is_below(scale_, value, value_);
    case UMAD_SA_SELECTOR_EXACTLY:
        return value == value_;
    default:
        return true;
    }
}

std::optional<uint8_t> Wish::best_up_to(uint8_t limit) const {
    std::optional<uint8_t> best;
    for (const uint8_t value : scale_)
        if (!is_below(scale_, limit, value) && allows(value)) best = value;
    return best;
}

}  // namespace ipath::sm
