#include "flows.hpp"

#include <algorithm>
#include <chrono>

#include <fmt/core.h>
#include <rte_udp.h>

#include "ipath/inet/steering.hpp"

namespace soak {
namespace {

using namespace ipath;
using namespace ipath::inet;

constexpr size_t ip_at = sizeof(EthernetHeader);
constexpr uint64_t long_run = 8;

size_t udp_at(bool v4) { return ip_at + (v4 ? sizeof(Ipv4Header) : sizeof(Ipv6Header)); }

uint64_t stir(uint64_t state, uint64_t more) {
    state = (state ^ more) * 0x9e37'79b9'7f4a'7c15;
    return state ^ state >> 29;
}

void write_ip_header(uint8_t* to, const Flow& flow, size_t size, uint8_t hops) {
    if (!flow.source.is_v4())
        return store(to, Ipv6Header{6U << 28, uint16_t(size - sizeof(Ipv6Header)), Protocol::udp, hops,
                                    flow.source, flow.destination});
    Ipv4Header header{.version_ihl = 0x45,
                      .total_length = uint16_t(size),
                      .flags_offset = Ipv4Header::dont_fragment,
                      .ttl = hops,
                      .protocol = Protocol::udp};
    std::ranges::copy(flow.source.wire(), header.source.begin());
    std::ranges::copy(flow.destination.wire(), header.destination.begin());
    header.checksum = internet_checksum(bytes_of(header));
    store(to, header);
}

std::string name_of(const Flow& flow) {
    return fmt::format("{} {} {}", to_string(flow.source), to_string(flow.destination), flow.longest);
}

}  // namespace

uint64_t now() { return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::microseconds{1}; }

void write_frame(std::vector<uint8_t>& frame, const Flow& flow, const Label& label, size_t size) {
    const size_t end = ip_at + size;
    frame.resize(end + sizeof(uint64_t));
    store(frame.data(), EthernetHeader{.type = flow.source.is_v4() ? EtherType::ipv4 : EtherType::ipv6});
    write_ip_header(&frame[ip_at], flow, size, 64);

    size_t at = udp_at(flow.source.is_v4());
    const uint16_t port = rte_cpu_to_be_16(flow.longest);
    store(&frame[at], rte_udp_hdr{port, port, rte_cpu_to_be_16(end - at), 0});
    store(&frame[at += sizeof(rte_udp_hdr)], label);

    uint64_t word = size;
    for (const uint64_t part : {flow.source.half(0), flow.source.half(1), flow.destination.half(0),
                                flow.destination.half(1), label.sequence, label.sent})
        word = stir(word, part);
    const uint64_t step = stir(word, flow.longest) | 1;
    for (at += sizeof label; at < end; at += sizeof word) store(&frame[at], word += step);
    frame.resize(end);
}

Verifier::Verifier(std::vector<IpAddress> own, std::vector<IpAddress> groups)
    : own_{std::move(own)}, groups_{std::move(groups)} {}

std::string Verifier::judge(Bytes frame) {
    // The port passes on questions about other hosts' addresses.
    const auto* header = view_as<EthernetHeader>(frame);
    if (header != nullptr && is_address_resolution(header->type.get(), frame.subspan(ip_at))) return {};
    if (frame.size() < udp_at(false)) return fmt::format("corrupt: {} bytes", frame.size());
    const uint8_t* ip = &frame[ip_at];
    const bool v4 = is_ipv4(ip);
    const Protocol protocol{ip[v4 ? offsetof(Ipv4Header, protocol) : offsetof(Ipv6Header, next_header)]};
    Flow flow{source_of(ip), destination_of(ip)};
    // Errors from a router, or from our own port about an MTU.
    if (protocol == (v4 ? Protocol::icmp : Protocol::icmpv6))
        return is_for_us(flow) ? "" : "misdelivered: ICMP " + name_of(flow);
    if (frame.size() < ip_at + shortest_packet) return "corrupt: a short packet " + name_of(flow);

    flow.longest = rte_be_to_cpu_16(load<rte_udp_hdr>(&frame[udp_at(v4)]).dst_port);
    const auto label = load<Label>(&frame[udp_at(v4) + sizeof(rte_udp_hdr)]);
    const size_t size = frame.size() - ip_at;
    const auto verdict = [&](std::string_view what) {
        return fmt::format("{}: {}, number {} of {} bytes, sent {} us ago", what, name_of(flow),
                           label.sequence, size, now() - label.sent);
    };

    // Only the MACs and the hop count may have changed on the way.
    write_frame(expected_, flow, label, size);
    write_ip_header(&expected_[ip_at], flow, size,
                    ip[v4 ? offsetof(Ipv4Header, ttl) : offsetof(Ipv6Header, hop_limit)]);
    constexpr size_t macs = offsetof(EthernetHeader, type);
    if (std::memcmp(&frame[macs], &expected_[macs], frame.size() - macs) != 0) return verdict("corrupt");
    if (!is_for_us(flow)) return verdict("misdelivered");
    if (!is_new(flow, label)) return verdict("duplicate");
    ++packets_;
    bytes_ += size;
    return {};
}

// A host does not hear what it sends to a group.
bool Verifier::is_for_us(const Flow& flow) const {
    if (std::ranges::count(groups_, flow.destination) != 0) return std::ranges::count(own_, flow.source) == 0;
    return std::ranges::count(own_, flow.destination) != 0;
}

bool Verifier::is_new(const Flow& flow, const Label& label) {
    History& history = histories_[flow];
    if (std::exchange(history.seen.at(label.sequence % history.seen.size()), label.sequence) ==
        label.sequence)
        return false;
    history.run = std::exchange(history.next, label.sequence + 1) == label.sequence ? history.run + 1 : 0;
    if (history.run >= long_run) history.flowing_at = label.sent;
    return true;
}

std::string Verifier::report() const {
    std::string flows;
    for (const auto& [flow, history] : histories_)
        flows += fmt::format(R"({}"{}": {})", flows.empty() ? "" : ", ", name_of(flow), history.flowing_at);
    return fmt::format(R"({{"packets": {}, "bytes": {}, "flows": {{{}}}}})", packets_, bytes_, flows);
}

}  // namespace soak
