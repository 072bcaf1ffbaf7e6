#pragma once

#include <deque>

#include "ipath/ipath_pmd/port/datagram_channel.hpp"

#include "support/pool.hpp"

namespace ipath::test {

// Two ports of one implementation, cabled together. They are Active, or soon will be.
struct PortPair : Pinned {
    virtual ~PortPair() = default;

    ControlLoop loop;
    std::array<std::shared_ptr<Port>, 2> ports;
};

struct Implementation {
    std::string name;
    std::function<std::unique_ptr<PortPair>()> open;

    friend void PrintTo(const Implementation& self, std::ostream* out) {
        *out << self.name;
    }  // NOLINT(*-naming)
};

using Body = std::vector<uint8_t>;
inline constexpr PayloadTag ipv4_tag{0x08, 0x00};
inline constexpr PayloadTag arp_tag{0x08, 0x06};
inline constexpr PayloadTag ipv6_tag{0x86, 0xdd};
inline constexpr Qkey test_qkey{0x0b1b};
// An emulated guest on a busy host can be this slow.
inline constexpr Duration patience = 60s;

// Bytes that differ for each `number`.
Body numbered(size_t size, size_t number = 0);

struct Heard {
    Arrival arrival;
    Body body;
    size_t queue;
    uint64_t flags;
};

// An active datagram channel, with the test's thread as control and as each worker.
class Endpoint : Pinned {
public:
    static constexpr uint16_t frame_header = 14;
    static constexpr uint16_t mbuf_port = 7;

    struct Shape {
        size_t queues = 1;
        uint16_t frame_room = RTE_MBUF_DEFAULT_DATAROOM;
    };
    Endpoint(Port& port, Shape shape);

    // These destinations live as long as the endpoint.
    const Destination& to(const Endpoint& peer, bool with_grh = false);
    const Destination& to(const Gid& group, Lid mlid);

    [[nodiscard]] rte_mbuf* frame(const Body& body, rte_mempool* from = nullptr) const;
    // One burst. What is not taken stays in `packets`.
    size_t offer(std::vector<rte_mbuf*>& packets, const Departure& departure, size_t queue = 0);
    // Retries until each has been taken.
    void send(std::vector<rte_mbuf*> packets, const Departure& departure, size_t queue = 0);
    void send(const Body& body, const Departure& departure, size_t queue = 0) {
        send(std::vector{frame(body)}, departure, queue);
    }

    void poll(size_t queue);
    // Polls every queue until `count` packets are in `heard`, and takes what is there.
    std::vector<Heard> hear(size_t count);
    [[nodiscard]] uint64_t counter(const std::string& name) const;
    [[nodiscard]] uint64_t drops() const;

    Port& port;
    Pool pool;
    std::deque<Gate> receive_gates;
    std::deque<Gate> send_gates;
    std::vector<Heard> heard;
    std::vector<Heard> heard_by_control;
    std::unique_ptr<DatagramChannel> channel;
    std::vector<std::unique_ptr<Destination>> destinations;
};

std::vector<Body> bodies_of(const std::vector<Heard>& packets);

class Conformance : public testing::TestWithParam<Implementation> {
protected:
    void SetUp() override;
    [[nodiscard]] Port& port(size_t index) const { return *pair->ports.at(index); }
    [[nodiscard]] bool eventually(const std::function<bool()>& done) const {
        return pair->loop.run_until(done, patience);
    }

    std::unique_ptr<PortPair> pair;
};

}  // namespace ipath::test
