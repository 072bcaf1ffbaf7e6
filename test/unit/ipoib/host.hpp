#pragma once

#include <gmock/gmock.h>
#include <rte_log.h>

#include "ipath/ipoib/address.hpp"
#include "ipath/ipoib/interface.hpp"

#include "support/pool.hpp"
#include "unit/inet/packets.hpp"

namespace ipoib {

using inet::ip;
using inet::Packet;
using inet::udp;
using inet::operator+;

// The drops that have happened.
inline Tally drops_in(Tally tally) {
    std::erase_if(tally,
                  [](const auto& entry) { return entry.first.find("x_drop_") != 1 || entry.second == 0; });
    return tally;
}

// A native interface with addresses 198.18.0.N and 2001:db8::N, and a record of its link events.
struct Host {
    Host(const std::shared_ptr<Port>& port, unsigned number, const Options& options = {},
         unsigned mbufs = 4095)
        : pool{mbufs},
          v4{ip("198.18.0." + std::to_string(number))},
          v6{ip("2001:db8::" + std::to_string(number))},
          interface{
              Interface::open("ib" + std::to_string(number), port, options, {{pool.get()}, {SOCKET_ID_ANY}})},
          watch{interface->on_change([this] {
              if (interface->is_up() != (!events.empty() && events.back()))
                  events.push_back(interface->is_up());
          })} {
        interface->set_addresses({{v4, 24}, {v6, 64}});
    }

    Interface* operator->() const { return interface.get(); }

    // Whether it was accepted.
    bool send(const Packet& bytes, const inet::Adjacency* next_hop = nullptr) const {
        rte_mbuf* packet = pool.packet(bytes);
        if (interface->tx_queue(0).send({&packet, 1}, &next_hop) == 1) return true;
        rte_pktmbuf_free(packet);
        return false;
    }

    std::vector<Packet> receive() {
        std::vector<Packet> packets;
        std::array<rte_mbuf*, 200> room{};
        while (const size_t count = interface->rx_queue(0).receive(room))
            for (rte_mbuf* packet : Burst{room}.first(count)) {
                packets.push_back(test::contents(packet));
                last_type = packet->packet_type;
                last_flags = packet->ol_flags;
                rte_pktmbuf_free(packet);
            }
        return packets;
    }

    [[nodiscard]] Tally tally() const {
        Tally tally;
        interface->report(tally);
        return tally;
    }
    [[nodiscard]] Tally drops() const { return drops_in(tally()); }

    test::Pool pool;
    IpAddress v4;
    IpAddress v6;
    std::unique_ptr<Interface> interface;
    std::vector<bool> events;
    Subscription watch;
    uint32_t last_type = 0;
    uint64_t last_flags = 0;
};

// Takes DPDK's log while it lives.
class Log : Pinned {
public:
    Log() { rte_openlog_stream(stream_); }
    ~Log() {
        rte_openlog_stream(nullptr);
        std::ignore = fclose(stream_);
        free(text_);
    }

    std::vector<std::string> lines_with(const std::string& words) {
        flockfile(stream_);  // A control thread may be logging.
        std::ignore = fflush(stream_);
        std::istringstream text{std::string{text_, size_}};
        funlockfile(stream_);
        std::vector<std::string> lines;
        for (std::string line; std::getline(text, line);)
            if (line.find(words) != std::string::npos) lines.push_back(line);
        return lines;
    }

private:
    char* text_ = nullptr;
    size_t size_ = 0;
    FILE* stream_ = open_memstream(&text_, &size_);
};

}  // namespace ipoib
