// A train of packets is taken on the strength of its first, so each thing that can differ has to end one.
#include <random>

#include "ipath/ipath_pmd/port/connected_channel.hpp"

#include "support/vector_widths.hpp"
#include "verbs_rig.hpp"

namespace ipath::test {
namespace {

constexpr uint16_t frame_header = 14;
constexpr size_t packet_count = 16'000;  // Enough to go round a ring several times.

struct Message {
    std::vector<uint8_t> body;
    PayloadTag tag;
    bool operator==(const Message&) const = default;
};

// Makes packets that are like the one before, but now and then for one thing.
class Trains {
public:
    struct Packet {
        rte_mbuf* mbuf;
        Message message;
        size_t way;  // 0 or 1.
    };

    Packet next() {
        constexpr std::array sizes{0, 1, 31, 32, 45, 46, 47, 48, 64, 65, 128, 129, 192, 1000, 2030, 2040};
        const size_t change = random_() % 32;
        if (change == 0) size_ = sizes.at(random_() % sizes.size());
        if (change == 1) size_ ^= 1;  // The same record, with other padding.
        if (change == 2) ++tag_.at(random_() % tag_.size());
        if (change == 3) way_ ^= 1;
        if (change == 4) pool_ = (pool_ + 1) % pools_.size();
        if (change == 5) offset_ = random_() % 8;

        Message message{pattern(size_, random_()), tag_};
        std::vector<uint8_t> bytes(offset_ + frame_header + size_);
        std::ranges::copy(message.body, bytes.end() - ptrdiff_t(size_));
        rte_mbuf* mbuf = pools_.at(pool_).packet(bytes);
        rte_pktmbuf_adj(mbuf, offset_);
        if (change == 6) {
            rte_pktmbuf_refcnt_update(mbuf, 1);
            kept_.emplace_back(mbuf);
        } else if (change == 7) {
            kept_.emplace_back(std::exchange(mbuf, rte_pktmbuf_clone(mbuf, mbuf->pool)));
        }
        return {mbuf, std::move(message), way_};
    }

    size_t burst_size() { return 1 + random_() % max_burst; }

private:
    // The last makes chains of all but the shortest.
    std::array<Pool, 3> pools_{Pool{}, Pool{}, Pool{8191, 512}};
    std::vector<Owned<rte_mbuf>> kept_;
    std::mt19937 random_{1};
    size_t size_ = 46;
    PayloadTag tag_{};
    size_t way_ = 0;
    size_t pool_ = 0;
    uint16_t offset_ = 0;
};

std::vector<Message> receive_all(DatagramReceiver& receiver, size_t burst_size, size_t expected) {
    std::vector<Message> messages;
    std::array<rte_mbuf*, max_burst> room;
    std::array<Arrival, max_burst> arrivals;
    for (int turn = 0; messages.size() < expected && turn < 100'000; ++turn) {
        const size_t count = receiver.receive(Burst{room}.first(burst_size), arrivals.data());
        for (size_t i = 0; i < count; ++i) {
            rte_mbuf_sanity_check(room.at(i), 1);
            const auto frame = contents(Owned<rte_mbuf>{room.at(i)}.get());
            messages.push_back({{frame.begin() + frame_header, frame.end()}, arrivals.at(i).tag});
        }
    }
    return messages;
}

// Packets for ways[1] must arrive only if `second_arrives`.
template <class Departure, class Sender, class Way>
void expect_each_packet_as_sent(Sender& sender, std::array<const Way*, 2> ways, bool second_arrives,
                                DatagramReceiver& receiver) {
    Trains trains;
    for (size_t sent = 0; sent < packet_count;) {
        std::vector<rte_mbuf*> burst;
        std::vector<Departure> departures;
        std::vector<Message> expected;
        for (size_t left = trains.burst_size(); left > 0; --left, ++sent) {
            auto [mbuf, message, way] = trains.next();
            burst.push_back(mbuf);
            departures.push_back({ways.at(way), message.tag});
            if (way == 0 || second_arrives) expected.push_back(std::move(message));
        }
        ASSERT_EQ(sender.send(burst, departures.data()), burst.size());
        ASSERT_EQ(receive_all(receiver, trains.burst_size(), expected.size()), expected);
    }
}

struct Ends : Lab {
    Pool pool;
    Gate send_gate{a->loop().readers()};
    Gate receive_gate{a->loop().readers()};
};

TEST(Trains, DatagramsArriveAsSentAtEveryVectorWidth) {
    for_each_vector_width([] {
        Ends ends;
        const auto from =
            ends.a->open_datagram({.send_queues = {{&ends.send_gate}}, .frame_header = frame_header});
        const auto to = ends.b->open_datagram(
            {.receive_queues = {{&ends.receive_gate, ends.pool.get()}}, .frame_header = frame_header});
        from->activate(0, Qkey{2});
        to->activate(0, Qkey{2});
        ends.a->loop().run_for(2ms);
        const auto right = from->make_destination({.dlid = ends.b->attributes().lid}, to->qpn());
        // These two share the ring, and differ from the right one in a field that the receiver must check.
        const auto wrong_qp =
            from->make_destination({.dlid = ends.b->attributes().lid}, Qpn(raw(to->qpn()) ^ 1));
        from->activate(0, Qkey{3});
        const auto wrong_qkey = from->make_destination({.dlid = ends.b->attributes().lid}, to->qpn());

        for (const Destination* wrong : {wrong_qp.get(), wrong_qkey.get()})
            expect_each_packet_as_sent<Departure>(from->sender(0),
                                                  std::array<const Destination*, 2>{right.get(), wrong},
                                                  false, to->receiver(0));
        EXPECT_GT(counter(*to, "rx_drop_wrong_qp"), 0U);
        EXPECT_GT(counter(*to, "rx_drop_bad_qkey"), 0U);
    });
}

TEST(Trains, AChainThatFallsShortIsDroppedBeforeItsFlowIsHashed) {
    Ends ends;
    const auto from =
        ends.a->open_datagram({.send_queues = {{&ends.send_gate}}, .frame_header = frame_header});
    const DatagramOptions::Receive queue{&ends.receive_gate, ends.pool.get()};
    const auto to = ends.b->open_datagram({.receive_queues = {queue, queue}, .frame_header = frame_header});
    from->activate(0, Qkey{2});
    to->activate(0, Qkey{2});
    ends.a->loop().run_for(2ms);
    const auto destination = from->make_destination({.dlid = ends.b->attributes().lid}, to->qpn());
    const Departure departure{destination.get(), {0x08, 0x00}};

    rte_mbuf* packet = ends.pool.packet(pattern(frame_header, 1));
    packet->pkt_len += 100;
    ASSERT_EQ(from->sender(0).send({&packet, 1}, &departure), 1U);
    EXPECT_EQ(counter(*from, "tx_drop_bad_chain"), 1U);
}

TEST(Trains, ConnectedMessagesArriveAsSentAtEveryVectorWidth) {
    for_each_vector_width([] {
        Ends ends;
        const auto from =
            ends.a->open_connected({.send_queues = {{&ends.send_gate}}, .frame_header = frame_header});
        const auto to = ends.b->open_connected(
            {.receive_queues = {{&ends.receive_gate, ends.pool.get()}}, .frame_header = frame_header});
        ends.a->loop().run_for(2ms);
        const std::array out{from->open_sending(0), from->open_sending(0)};
        const std::array in{to->open_receiving(0), to->open_receiving(0)};
        const auto connect = [](Connection& one, const Connection& other, Port& its_port) {
            bring_up(one, IBV_QPT_RC,
                     {.address = address_of(its_port),
                      .remote_qpn = other.qpn(),
                      .mtu = IBV_MTU_4096,
                      .rd_atomic = 0,
                      .timeout = 14,
                      .retry_cnt = 0});
        };
        for (size_t i = 0; i < out.size(); ++i) {
            connect(*out.at(i), *in.at(i), *ends.b);
            connect(*in.at(i), *out.at(i), *ends.a);
        }
        expect_each_packet_as_sent<ConnectedDeparture>(
            from->sender(0), std::array<const Connection*, 2>{out[0].get(), out[1].get()}, true,
            to->receiver(0));
    });
}

}  // namespace
}  // namespace ipath::test
