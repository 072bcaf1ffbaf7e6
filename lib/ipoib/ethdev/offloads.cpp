#include "ipath/ipoib/ethdev/offloads.hpp"

#include <rte_ethdev.h>
#include <rte_gso.h>
#include <rte_tcp.h>
#include <rte_udp.h>

#include "ipath/inet/steering.hpp"

namespace ipoib::ethdev {
namespace {

using inet::Protocol;

constexpr size_t max_ip_header = 60;

// An IP packet whose headers are well formed.
class Packet {
public:
    explicit Packet(rte_mbuf* frame) : frame_{frame}, upper_{inet::find_upper_layer(frame, frame_header)} {
        if (upper_ && frame_header + upper_->packet_size > frame->pkt_len) upper_.reset();
        if (upper_)
            gather(frame, frame_header, MutableBytes{ip_}.first(std::min(upper_->offset, ip_.size())));
    }

    explicit operator bool() const { return upper_.has_value(); }
    [[nodiscard]] bool is_v4() const { return inet::is_ipv4(ip_.data()); }
    [[nodiscard]] size_t ip_size() const { return upper_->offset; }
    [[nodiscard]] bool is_udp() const { return upper_->protocol == Protocol::udp; }
    // Unfragmented TCP or UDP, with a whole header.
    [[nodiscard]] bool has_transport() const {
        return !upper_->fragment && (is_udp() || upper_->protocol == Protocol::tcp) &&
               transport_size() >= (is_udp() ? sizeof(rte_udp_hdr) : sizeof(rte_tcp_hdr));
    }

    [[nodiscard]] uint16_t header_sum() const { return sum({}, 0, ip_size()); }
    [[nodiscard]] uint16_t transport_sum() const {
        return sum({inet::source_of(ip_.data()), inet::destination_of(ip_.data()), upper_->protocol,
                    transport_size()},
                   ip_size(), transport_size());
    }
    [[nodiscard]] size_t transport_checksum_at() const {
        return ip_size() + (is_udp() ? offsetof(rte_udp_hdr, dgram_cksum) : offsetof(rte_tcp_hdr, cksum));
    }

    // Offsets are from the IP header.
    [[nodiscard]] uint8_t& at(size_t offset) const {
        const rte_mbuf* segment = frame_;
        for (offset += frame_header; offset >= segment->data_len; segment = segment->next)
            offset -= segment->data_len;
        return first_segment(segment)[offset];
    }
    void write(size_t offset, uint16_t value) const {
        at(offset) = uint8_t(value >> 8);
        at(offset + 1) = uint8_t(value);
    }

private:
    [[nodiscard]] size_t transport_size() const { return upper_->packet_size - upper_->offset; }

    [[nodiscard]] uint16_t sum(inet::Checksum checksum, size_t offset, size_t size) const {
        offset += frame_header;
        for (const rte_mbuf* segment = frame_; size > 0; segment = segment->next) {
            const size_t skipped = std::min<size_t>(offset, segment->data_len);
            const size_t part = std::min(size, segment->data_len - skipped);
            checksum.add(first_segment(segment).subspan(skipped, part));
            offset -= skipped;
            size -= part;
        }
        return checksum.value();
    }

    rte_mbuf* frame_;
    std::optional<inet::UpperLayer> upper_;
    std::array<uint8_t, max_ip_header> ip_{};
};

void check(rte_mbuf* frame, uint64_t offloads) {
    if ((frame->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_GOOD) != 0) offloads = 0;  // The adapter has checked both.
    const bool check_header =
        (offloads & RTE_ETH_RX_OFFLOAD_IPV4_CKSUM) != 0 && RTE_ETH_IS_IPV4_HDR(frame->packet_type);
    const Packet packet{frame};
    if (check_header)
        frame->ol_flags |= packet && packet.is_v4() && packet.header_sum() == 0 ? RTE_MBUF_F_RX_IP_CKSUM_GOOD
                                                                                : RTE_MBUF_F_RX_IP_CKSUM_BAD;
    if (!packet) return;
    frame->l2_len = frame_header;
    frame->l3_len = packet.ip_size();
    if (!packet.has_transport()) return;
    frame->l4_len = packet.is_udp() ? sizeof(rte_udp_hdr)
                                    : packet.at(packet.ip_size() + offsetof(rte_tcp_hdr, data_off)) >> 4 << 2;

    if ((offloads & (packet.is_udp() ? RTE_ETH_RX_OFFLOAD_UDP_CKSUM : RTE_ETH_RX_OFFLOAD_TCP_CKSUM)) == 0)
        return;
    const size_t field = packet.transport_checksum_at();
    const bool left_out = packet.is_udp() && packet.is_v4() && (packet.at(field) | packet.at(field + 1)) == 0;
    frame->ol_flags |=
        left_out || packet.transport_sum() == 0 ? RTE_MBUF_F_RX_L4_CKSUM_GOOD : RTE_MBUF_F_RX_L4_CKSUM_BAD;
}

// The same frame with its headers in a direct mbuf, or null if the pool is empty.
Owned<rte_mbuf> with_direct_headers(rte_mbuf* frame, uint32_t headers, rte_mempool* pool) {
    Owned<rte_mbuf> front{rte_pktmbuf_copy(frame, pool, 0, headers)};
    Owned<rte_mbuf> rest{rte_pktmbuf_clone(frame, pool)};
    if (!front || !rest) return nullptr;
    rte_pktmbuf_adj(rest.get(), headers);
    rte_pktmbuf_chain(front.get(), rest.release());
    return front;
}

}  // namespace

void apply_rx_offloads(Burst frames, uint64_t offloads) {
    for (rte_mbuf* frame : frames) {
        if ((frame->packet_type & RTE_PTYPE_L3_MASK) == 0) continue;
        if ((offloads & RTE_ETH_RX_OFFLOAD_RSS_HASH) != 0) {
            const Bytes bytes = first_segment(frame);
            frame->hash.rss =
                inet::flow_hash(view_as<EthernetHeader>(bytes)->type.get(), bytes.subspan(frame_header));
            frame->ol_flags |= RTE_MBUF_F_RX_RSS_HASH;
        }
        if ((offloads & RTE_ETH_RX_OFFLOAD_CHECKSUM) != 0) check(frame, offloads);
    }
}

void write_checksums(rte_mbuf* frame, uint64_t flags) {
    if ((flags & (RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_L4_MASK | RTE_MBUF_F_TX_TCP_SEG)) == 0) return;
    const Packet packet{frame};
    if (!packet) return;
    if ((flags & (RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_TCP_SEG)) != 0 && packet.is_v4()) {
        packet.write(offsetof(inet::Ipv4Header, checksum), 0);
        packet.write(offsetof(inet::Ipv4Header, checksum), packet.header_sum());
    }
    if ((flags & (RTE_MBUF_F_TX_L4_MASK | RTE_MBUF_F_TX_TCP_SEG)) != 0 && packet.has_transport()) {
        packet.write(packet.transport_checksum_at(), 0);
        const uint16_t sum = packet.transport_sum();
        packet.write(packet.transport_checksum_at(), sum == 0 && packet.is_udp() ? 0xffff : sum);  // RFC 768
    }
}

// Each piece takes one mbuf for its headers, and one that points into each part of the payload.
Owned<rte_mempool> Segmenter::make_pool(int socket) {
    constexpr uint16_t longest_headers = frame_header + 2 * max_ip_header;
    return ipath::make_pool("ipoib_gso", 4 * max_segments - 1, longest_headers, socket);
}

Segmenter::Outcome Segmenter::cut(rte_mbuf* frame) {
    const uint32_t headers = headers_of(frame);
    const uint32_t size = headers + frame->tso_segsz;
    if (frame->tso_segsz == 0 || size > UINT16_MAX || headers > frame->data_len ||
        frame->l2_len != frame_header || frame->l3_len > max_ip_header || frame->l4_len > max_ip_header)
        return Outcome::impossible;

    // rte_gso gives its own mbufs the frame's flags, even those that say that the buffer is somebody else's.
    Owned<rte_mbuf> stand_in;
    if (!RTE_MBUF_DIRECT(frame) && !(stand_in = with_direct_headers(frame, headers, pool_)))
        return Outcome::no_mbufs;

    const rte_gso_ctx context{.direct_pool = pool_,
                              .indirect_pool = pool_,
                              .gso_types = RTE_ETH_TX_OFFLOAD_TCP_TSO,
                              .gso_size = uint16_t(size)};
    const int count =
        rte_gso_segment(stand_in ? stand_in.get() : frame, &context, segments_.data(), segments_.size());
    if (count <= 0) return count == -ENOMEM ? Outcome::no_mbufs : Outcome::impossible;

    rte_pktmbuf_free(frame);  // The pieces hold references to it.
    next_ = 0;
    left_.store(count, std::memory_order_relaxed);
    for (rte_mbuf* segment : pending()) write_checksums(segment, RTE_MBUF_F_TX_TCP_SEG);
    return Outcome::done;
}

size_t Segmenter::discard() {
    const Burst left = pending();
    rte_pktmbuf_free_bulk(left.data(), left.size());
    sent(left.size());
    return left.size();
}

}  // namespace ipoib::ethdev
