#include <deque>

#include <gmock/gmock.h>

#include "ipath/core/error.hpp"
#include "ipath/inet/arp.hpp"
#include "ipath/ipath_pmd/roce/packet.hpp"
#include "ipath/rdmacm/rdma_cm.hpp"
#include "ipath/stack/stack.hpp"

#include "support/pool.hpp"
#include "support/roce_packets.hpp"
#include "unit/fabric/wire_pair.hpp"

namespace ipath::test {
namespace {

using inet::IpAddress;
using rdmacm::Id;
using testing::HasSubstr;
using Frame = std::vector<uint8_t>;
using Words = std::vector<std::pair<std::string, std::string>>;

constexpr size_t ip_start = sizeof(inet::EthernetHeader);

rdmacm::DeviceOptions options_of(const std::string& device, const Words& words) {
    rdmacm::DeviceOptions options;
    options.set("link", "roce:" + device);
    for (const auto& [key, value] : words) options.set(key, value);
    return options;
}

// A RoCE port with an RDMA CM. The test is at the other end of its wire.
struct Node {
    Node(ControlLoop& loop, const Words& words) : stack{loop, options_of(wire.name(0), words)} {}

    void equip(Id& id) {
        id.create_qp(*queue, *domain,
                     {.send_cq = cq.get(), .recv_cq = cq.get(), .cap = {2, 2, 1, 1}, .signal_all = true});
        EXPECT_EQ(id.post_recv(0, region->piece(Bytes{memory}.last(4096))), 0);
    }
    void send(const Id& id, size_t size, const rdmacm::UdParam* to = nullptr) {
        for (size_t i = 0; i < size; ++i) memory[i] = uint8_t(i % 251 + 1);
        ibv_sge piece = region->piece(Bytes{memory}.first(size));
        ibv_send_wr request{.sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND};
        if (to != nullptr)
            request.wr.ud = {(handle = domain->create_ah(to->ah_attr))->get(), to->qp_num, to->qkey};
        ibv_send_wr* bad = nullptr;
        ASSERT_EQ(id.qp()->post_send(&request, &bad), 0);
    }
    void poll() {
        while (auto event = channel.poll()) events.push_back(std::move(*event));
        std::array<ibv_wc, 4> room{};
        for (const ibv_wc& done : cq->poll(room))
            if (done.status == IBV_WC_SUCCESS && done.opcode == IBV_WC_RECV) received = done;
    }
    [[nodiscard]] Bytes inbox() const { return Bytes{memory}.last(4096); }
    [[nodiscard]] uint64_t counter(const std::string& name) const {
        Tally tally;
        stack.port().report(tally);
        queue->report(tally);
        return tally.at(name);
    }

    WirePair wire;
    rdmacm::Stack stack;
    std::array<uint8_t, 8192> memory{};
    std::unique_ptr<ProtectionDomain> domain = stack.port().open_domain();
    std::unique_ptr<MemoryRegion> region = domain->register_memory(memory, IBV_ACCESS_LOCAL_WRITE);
    std::unique_ptr<AddressHandle> handle;
    std::unique_ptr<VerbsQueue> queue = stack.port().open_queue();
    std::unique_ptr<CompletionQueue> cq = queue->create_cq(64);
    rdmacm::EventChannel channel{stack.provider()};
    std::deque<rdmacm::Event> events;
    std::optional<ibv_wc> received;
};

struct Roce : testing::Test {
    void start(const Words& both = {}) {
        start({{"ip", "198.18.0.1/24"}, {"ip", "2001:db8::1/64"}},
              {{"ip", "198.18.0.2/24"}, {"ip", "2001:db8::2/64"}}, both);
    }
    void start(Words first, Words second, const Words& both) {
        for (Words* words : {&first, &second}) words->insert(words->end(), both.begin(), both.end());
        a.emplace(loop, first);
        b.emplace(loop, second);
        settle();
        ASSERT_TRUE(a->stack.device().is_up() && b->stack.device().is_up());
    }

    void inject(Node& to, const Frame& frame) {
        ASSERT_EQ(rte_ring_enqueue(to.wire.towards(0), pool.packet(frame)), 0);
    }
    void relay(Node& from, Node& to) {
        for (void* entry = nullptr; rte_ring_dequeue(from.wire.towards(1), &entry) == 0;) {
            const Owned<rte_mbuf> packet{static_cast<rte_mbuf*>(entry)};
            Frame frame = seen.emplace_back(contents(packet.get()));
            if (passes(frame)) inject(to, frame);
        }
    }
    bool run_until(const std::function<bool()>& done, Duration limit = 5s) {
        return loop.run_until([&] { return a->poll(), b->poll(), relay(*a, *b), relay(*b, *a), done(); },
                              limit);
    }
    void settle() {
        run_until([] { return false; }, 20ms);
    }
    rdmacm::Event next(Node& node, rdma_cm_event_type expected) {
        if (!run_until([&] { return !node.events.empty(); })) throw std::runtime_error{"no event came"};
        rdmacm::Event event = std::move(node.events.front());
        node.events.pop_front();
        if (event.event != expected) throw std::runtime_error{to_string(event)};
        return event;
    }

    // `passive` is at a, and `active` at `caller`.
    void connect(Node& caller, const char* server) {
        const rdmacm::Address address{IpAddress::parse(server), 7471};
        const auto listener = a->channel.create_id();
        listener->bind_addr(address);
        listener->listen();
        active = caller.channel.create_id();
        active->resolve_addr({}, address, 2s);
        next(caller, RDMA_CM_EVENT_ADDR_RESOLVED);
        active->resolve_route(2s);
        next(caller, RDMA_CM_EVENT_ROUTE_RESOLVED);
        caller.equip(*active);
        active->connect();
        passive = next(*a, RDMA_CM_EVENT_CONNECT_REQUEST).request;
        a->equip(*passive);
        passive->accept();
        next(caller, RDMA_CM_EVENT_ESTABLISHED);
        next(*a, RDMA_CM_EVENT_ESTABLISHED);
    }
    void expect_delivery(Node& caller, size_t size) {
        caller.send(*active, size);
        ASSERT_TRUE(run_until([&] { return a->received.has_value(); }));
        EXPECT_EQ(a->received->byte_len, size);
        EXPECT_TRUE(std::ranges::equal(a->inbox().first(size), Bytes{caller.memory}.first(size)));
    }
    // A frame of b's for a's QP, which a has not had.
    Frame intercepted() {
        passes = [](Frame&) { return false; };
        seen.clear();
        b->send(*active, 64);
        settle();
        return seen.at(0);
    }
    // The same frame with other IB headers and the ICRC that goes with them.
    static Frame edited(const Frame& frame, const std::function<void(Grh&, Bth&)>& edit) {
        Frame ib = from_ip(Bytes{frame}.subspan(ip_start)).value();
        edit(*reinterpret_cast<Grh*>(&ib[sizeof(Lrh)]),
             *reinterpret_cast<Bth*>(&ib[sizeof(Lrh) + sizeof(Grh)]));
        Frame result = frame;
        std::ranges::copy(to_ip(ib), &result[ip_start]);
        return result;
    }
    uint64_t rise_of(const std::string& counter, const Frame& frame) {
        const uint64_t before = a->counter(counter);
        inject(*a, frame);
        settle();
        return a->counter(counter) - before;
    }

    void TearDown() override {
        active.reset();
        passive.reset();
        if (b) run_until([] { return false; }, 20ms);
    }

    Pool pool{1023, 8192};
    ControlLoop loop{ControlLoop::Time::simulated};
    std::optional<Node> a;
    std::optional<Node> b;
    std::unique_ptr<Id> active;
    std::unique_ptr<Id> passive;
    std::vector<Frame> seen;
    std::function<bool(Frame&)> passes = [](Frame&) { return true; };
};

struct RoceTo : Roce, testing::WithParamInterface<const char*> {};

TEST_P(RoceTo, ConnectsAndDelivers) {
    start();
    connect(*b, GetParam());
    expect_delivery(*b, 3001);
    EXPECT_EQ(active->qp()->query().path_mtu, IBV_MTU_1024);
}

TEST_P(RoceTo, LoopsBackWithoutTheWire) {
    start();
    passes = [](Frame&) { return false; };
    connect(*a, GetParam());
    expect_delivery(*a, 3001);
}

TEST_P(RoceTo, MulticastComesWithItsIpHeaderAndAWayBack) {
    start();
    const IpAddress own = IpAddress::parse(GetParam());
    const IpAddress group = IpAddress::parse(own.is_v4() ? "233.252.0.1" : "ff05::db8:1");
    const auto join = [&](Node& node, std::unique_ptr<Id>& id) {
        id = node.channel.create_id(RDMA_PS_UDP);
        id->resolve_addr({}, {group}, 2s);
        next(node, RDMA_CM_EVENT_ADDR_RESOLVED);
        node.equip(*id);
        id->join_multicast(group);
        return next(node, RDMA_CM_EVENT_MULTICAST_JOIN).ud;
    };
    join(*b, passive);
    const rdmacm::UdParam to_group = join(*a, active);
    a->send(*active, 100, &to_group);
    ASSERT_TRUE(run_until([&] { return b->received.has_value(); }));
    EXPECT_EQ(b->received->byte_len, 140U);

    const size_t size = own.is_v4() ? sizeof(inet::Ipv4Header) : sizeof(inet::Ipv6Header);
    const auto frame = std::ranges::find(
        seen, inet::group_mac(group), [](const Frame& each) { return load<inet::MacAddress>(each.data()); });
    ASSERT_NE(frame, seen.end());
    EXPECT_TRUE(std::ranges::equal(b->inbox().first(40).last(size), Bytes{*frame}.subspan(ip_start, size)));
    const ibv_ah_attr back =
        reply_address(*b->received, load<NetworkHeader>(b->inbox().data()), b->stack.port().attributes());
    EXPECT_EQ(load<IpAddress>(&back.grh.dgid), own);
    EXPECT_EQ(back.grh.sgid_index, own.is_v4() ? 0 : 1);
}

INSTANTIATE_TEST_SUITE_P(Families, RoceTo, testing::Values("198.18.0.1", "2001:db8::1"));

TEST_F(Roce, UsesItsVlanAndTrafficClass) {
    start({{"vlan", "7"}, {"tclass", "0x68"}});
    connect(*b, "198.18.0.1");
    Frame frame = intercepted();
    EXPECT_THAT(Bytes(&frame[12], 8), testing::ElementsAre(0x81, 0, 0, 7, 0x08, 0, 0x45, 0x68));
    Frame untagged = frame;
    untagged.erase(untagged.begin() + 12, untagged.begin() + 16);
    EXPECT_EQ(rise_of("rx_drop_untagged", untagged), 1U);
    EXPECT_FALSE(a->received);
    inject(*a, frame);
    settle();
    EXPECT_TRUE(a->received);
}

TEST_F(Roce, TakesItsPathMtuFromThePorts) {
    start({{"mtu", "4200"}});
    connect(*b, "2001:db8::1");
    EXPECT_EQ(passive->qp()->query().path_mtu, IBV_MTU_4096);
    expect_delivery(*b, 4096);
}

TEST_F(Roce, CrossesAGateway) {
    // Each has the other's gateway among its addresses, and so answers for it.
    start({{"ip", "198.18.1.1/24"}, {"ip", "198.18.2.254/32"}, {"gateway", "198.18.1.254"}},
          {{"ip", "198.18.2.1/24"}, {"ip", "198.18.1.254/32"}, {"gateway", "198.18.2.254"}}, {});
    connect(*b, "198.18.1.1");
    expect_delivery(*b, 100);
    for (const Frame& frame : seen)
        if (const auto arp =
                inet::ArpMessage::parse(Bytes{frame}.subspan(ip_start), sizeof(inet::MacAddress));
            arp && arp->operation == inet::ArpMessage::Operation::request && arp->sender != arp->target) {
            EXPECT_EQ(arp->target.bytes.back(), 254);
        }
}

TEST_F(Roce, ReportsPeersThatItCannotReach) {
    start();
    for (const auto& [peer, error] : {std::pair{"198.18.9.1", ENETUNREACH}, {"198.18.0.9", ETIMEDOUT}}) {
        active = b->channel.create_id();
        active->resolve_addr({}, {IpAddress::parse(peer)}, 2s);
        EXPECT_EQ(next(*b, RDMA_CM_EVENT_ADDR_ERROR).status, -error);
    }
}

TEST_F(Roce, CountsWhatItDrops) {
    start();
    connect(*b, "198.18.0.1");
    const Frame frame = intercepted();
    Frame damaged = frame;
    damaged[frame.size() - 10] ^= 1;
    EXPECT_EQ(rise_of("rx_drop_bad_icrc", damaged), 1U);
    EXPECT_EQ(rise_of("rx_drop_wrong_address", edited(frame, [](Grh& grh, Bth&) { grh.dgid.bytes[15] = 9; })),
              1U);
    EXPECT_EQ(rise_of("rx_drop_wrong_source", edited(frame, [](Grh& grh, Bth&) { grh.sgid.bytes[15] = 9; })),
              1U);
    const auto to_qp = [&](uint32_t qpn) {
        return edited(frame, [&](Grh&, Bth& bth) { bth.dest_qp = Qpn{qpn}; });
    };
    EXPECT_EQ(rise_of("rx_drop_wrong_qp", to_qp(raw(passive->qp()->qpn()) ^ 1)), 1U);
    EXPECT_EQ(rise_of("rx_drop_no_such_qp", to_qp(0x77'0000)), 1U);
    EXPECT_FALSE(a->received);
    inject(*a, frame);
    settle();
    EXPECT_TRUE(a->received);
}

TEST_F(Roce, CountsCongestion) {
    start();
    connect(*b, "2001:db8::1");
    Frame frame = intercepted();
    EXPECT_EQ(rise_of("rx_congestion_notifications",
                      edited(frame, [](Grh&, Bth& bth) { bth.opcode = roce::cnp_opcode; })),
              1U);
    EXPECT_FALSE(a->received);
    frame[ip_start + 1] |= roce::ecn_bits << 4;
    EXPECT_EQ(rise_of("rx_congestion_marks", frame), 1U);
    EXPECT_TRUE(a->received);
}

TEST(RoceOptions, MistakesAreExplained) {
    const auto refused = [](const Words& words, const char* complaint) {
        EXPECT_THAT([&] { options_of("port", words).validate(); },
                    testing::ThrowsMessage<SetupError>(HasSubstr(complaint)));
    };
    const Words::value_type ip{"ip", "198.18.0.1/24"};
    refused({}, "no IP address");
    refused({{"ip", "198.18.0.255/24"}}, "cannot be a host's");
    refused({ip, {"gateway", "198.18.1.1"}}, "not a neighbour");
    refused({ip, {"gateway", "198.18.0.2"}, {"gateway", "198.18.0.3"}}, "one family");
    refused({ip, {"vlan", "4095"}}, "use 1 to 4094");
    refused({ip, {"tclass", "106"}}, "ECN");
    refused({ip, {"sm", "on"}}, "no subnet manager");
    refused({ip, {"pkey", "0x8001"}}, "no partitions");
    refused({ip, {"link", "shm:path"}, {"vlan", "7"}}, "option of RoCE's");
    EXPECT_THAT([&] { options_of("port", {ip}).port.validate_for_ipoib(); },
                testing::ThrowsMessage<SetupError>(HasSubstr("no IPoIB")));
}

}  // namespace
}  // namespace ipath::test
