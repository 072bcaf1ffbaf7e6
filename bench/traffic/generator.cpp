#include "generator.hpp"

#include <filesystem>
#include <fstream>
#include <utility>

#include <pcap/pcap.h>
#include <rte_ether.h>

#include "ipath/inet/ip.hpp"

namespace ipath::bench {
namespace {

template <class Header>
Header& ip_header(rte_mbuf* packet) {
    return *rte_pktmbuf_mtod_offset(packet, Header*, RTE_ETHER_HDR_LEN);
}

}  // namespace

Generator::Generator(const std::string& capture, const std::string& destinations) {
    std::array<char, PCAP_ERRBUF_SIZE> error{};
    const std::unique_ptr<pcap_t, decltype(&pcap_close)> file{
        pcap_open_offline(capture.c_str(), error.data()), pcap_close};
    if (!file) throw std::runtime_error{error.data()};
    pcap_pkthdr record{};
    while (const uint8_t* bytes = pcap_next(file.get(), &record)) {
        if (record.caplen < head_size || record.caplen > RTE_MBUF_DEFAULT_DATAROOM)
            throw std::runtime_error{capture + " has a frame of " + std::to_string(record.caplen) +
                                     " bytes; use 64 to 2048"};
        frames_.push_back({load<decltype(Frame::head)>(bytes), uint16_t(record.caplen)});
    }
    if (frames_.empty()) throw std::runtime_error{capture + " has no frames"};

    if (destinations.empty()) return;
    std::error_code failure;
    const size_t size = std::filesystem::file_size(destinations, failure);
    if (failure || size == 0 || size % sizeof(inet::IpAddress) != 0)
        throw std::runtime_error{"cannot read addresses from " + destinations +
                                 "; give a multiple of 16 bytes"};
    destinations_.resize(size);
    std::ifstream{destinations}.read(reinterpret_cast<char*>(destinations_.data()), std::streamsize(size));
}

bool Generator::make(rte_mempool* pool, Burst room) {
    if (rte_mempool_get_bulk(pool, reinterpret_cast<void**>(room.data()), room.size()) != 0) return false;
    const std::span frames{frames_};
    size_t next = next_frame_;
    for (rte_mbuf* packet : room) {
        const Frame& frame = frames[next];
        next = next + 1 == frames.size() ? 0 : next + 1;
        store(static_cast<uint8_t*>(packet->buf_addr) + RTE_PKTMBUF_HEADROOM, frame.head);
        packet->data_off = RTE_PKTMBUF_HEADROOM;
        packet->ol_flags = 0;
        packet->packet_type = 0;
        packet->pkt_len = packet->data_len = frame.length;
    }
    next_frame_ = next;
    if (!destinations_.empty())
        frames.front().head[RTE_ETHER_HDR_LEN] >> 4 == 4 ? address_v4(room) : address_v6(room);
    return true;
}

const uint8_t* Generator::next_destination(size_t size) {
    if (next_destination_ == destinations_.size()) next_destination_ = 0;
    return &destinations_[std::exchange(next_destination_, next_destination_ + size)];
}

void Generator::address_v4(Burst packets) {
    for (rte_mbuf* packet : packets) {
        auto& ip = ip_header<inet::Ipv4Header>(packet);
        const auto address = load<uint32_t>(next_destination(sizeof(uint32_t)));
        store(&ip.destination, address);
        // RFC 1624, equation 3, for a field that was zero.
        uint32_t sum = uint16_t(~load<uint16_t>(&ip.checksum)) + (address >> 16) + (address & 0xffff);
        sum = (sum >> 16) + (sum & 0xffff);
        store(&ip.checksum, uint16_t(~(sum + (sum >> 16))));
    }
}

void Generator::address_v6(Burst packets) {
    for (rte_mbuf* packet : packets)
        std::memcpy(&ip_header<inet::Ipv6Header>(packet).destination,
                    next_destination(sizeof(inet::IpAddress)), sizeof(inet::IpAddress));
}

}  // namespace ipath::bench
