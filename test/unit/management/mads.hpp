#pragma once

#include "ipath/ipath_pmd/port/mad_requester.hpp"
#include "ipath/ipath_pmd/wire/sa.hpp"
#include "ipath/ipath_pmd/wire/smp.hpp"

#include "support/captures.hpp"

namespace ipath::test {

inline constexpr Gid broadcast_mgid{
    {0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff}};
inline const MadAddress directed{.lid = Lid::permissive, .qpn = Qpn::smi};

// The ports of the captures in ib/.
inline constexpr Guid opensm_guid{0x0000'5eef'1000'0010};
inline constexpr Guid linux_guid{0x0000'5eef'1000'0020};
inline constexpr const char* sweep_capture = "ib/opensm-sweep-join-path.pcap";

inline Gid numbered_mgid(uint16_t number) {
    Gid mgid{{0xff, 0x12, 0x40, 0x1b, 0xff, 0xff}};
    store(&mgid.bytes[14], BigEndian{number});
    return mgid;
}

inline Mad mad_in(Bytes packet) { return load<Mad>(parse_packet(packet).value().payload.data()); }

// By Wireshark's frame number.
inline Mad captured_mad(const std::string& capture, size_t frame) {
    return mad_in(read_capture(capture).at(frame - 1).packet());
}

template <class T>
std::vector<uint8_t> as_vector(const T& value) {
    return {bytes_of(value).begin(), bytes_of(value).end()};
}

// Sends a request once from a Port or a ManagedNode, and waits for whatever comes back.
template <class Owner>
std::optional<Mad> ask(Owner& owner, const Mad& request, const MadAddress& to = directed) {
    MadRequester requester{owner,
                           request.header.management_class,
                           request.header.class_version,
                           {100ms, 100ms, 1},
                           [](const MadHeader&) { return true; }};
    std::optional<Mad> response;
    bool ended = false;
    const auto asking = requester.ask(request, to, [&](const Mad* mad) {
        if (mad != nullptr) response = *mad;
        ended = true;
    });
    owner.loop().run_until([&] { return ended; }, 1s);
    return response;
}

template <class Attribute, class Owner>
Attribute get_own(Owner& owner, uint32_t modifier = 0) {
    const Mad response = ask(owner, make_directed_smp(UMAD_METHOD_GET, Attribute::id, modifier, {})).value();
    return response.as<Smp>().get<Attribute>();
}

// The result is the status.
template <class Attribute, class Owner>
uint16_t set_own(Owner& owner, const Attribute& value, uint32_t modifier = 0) {
    Mad request = make_directed_smp(UMAD_METHOD_SET, Attribute::id, modifier, {});
    request.as<Smp>().put(value);
    return ask(owner, request).value().header.outcome();
}

// Does to a port what a subnet manager would. The state stays as it is unless `edit` sets it.
template <class Owner>
uint16_t edit_port_info(Owner& owner, const std::function<void(PortInfo&)>& edit) {
    auto info = get_own<PortInfo>(owner);
    info.speed_supported_state.set_low(IBV_PORT_NOP);
    info.physical_state_down_default = {};
    edit(info);
    return set_own(owner, info);
}

template <class Owner>
void activate_by_hand(Owner& owner, Lid lid, Lid sm_lid) {
    for (const ibv_port_state state : {IBV_PORT_ARMED, IBV_PORT_ACTIVE})
        EXPECT_EQ(edit_port_info(owner,
                                 [&](PortInfo& info) {
                                     info.lid = lid;
                                     info.sm_lid = sm_lid;
                                     info.speed_supported_state.set_low(state);
                                 }),
                  0);
}

}  // namespace ipath::test
