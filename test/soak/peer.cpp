// A host on net_ipoib for the soak test, which sends paced flows and judges all that it receives.
//
//   soak_peer [EAL options] -- QUEUES [own ADDRESS | join GROUP | flow SOURCE DESTINATION LONGEST]...
//
// It prints a line for each bad packet and a report four times a second, and obeys lines of standard input.

#include <csignal>
#include <functional>
#include <iostream>
#include <numeric>
#include <random>
#include <thread>

#include <fmt/core.h>
#include <rte_devargs.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ipath/core/device_info.hpp"
#include "ipath/core/error.hpp"

#include "flows.hpp"

namespace soak {
namespace {

using namespace ipath;

// In microseconds. All peers send at the same moments, so that switches and routers can sleep in between.
constexpr uint64_t poll_period = 5'000;
constexpr uint64_t send_period = 25'000;
constexpr uint64_t report_period = 250'000;
constexpr uint16_t port = 0;

volatile std::sig_atomic_t ending = 0;

void say(const std::string& line) { std::fputs((line + '\n').c_str(), stdout); }

void must(int result, const char* what) {
    if (result < 0) throw SetupError::from_errno(-result, what);
}

struct Plan {
    explicit Plan(std::span<char*> words) : queues(std::stoi(words[0])) {
        for (size_t at = 1; at + 1 < words.size(); at += 2) {
            const std::string_view kind = words[at];
            const auto address = IpAddress::parse(words[at + 1]);
            if (kind == "flow") {
                flows.push_back(
                    {address, IpAddress::parse(words[at + 2]), uint16_t(std::stoi(words[at + 3]))});
                at += 2;
            } else {
                (kind == "own" ? own : groups).push_back(address);
            }
        }
    }

    uint16_t queues;
    std::vector<IpAddress> own;
    std::vector<IpAddress> groups;
    std::vector<Flow> flows;
};

class Peer : Pinned {
public:
    explicit Peer(Plan plan) : plan_{std::move(plan)} {
        rte_eth_dev_info info{};
        must(rte_eth_dev_info_get(port, &info), "find the port");
        device_ = fmt::format("{},{}", rte_dev_name(info.device), rte_dev_devargs(info.device)->args);
        start();
    }
    ~Peer() {
        if (plugged_) unplug();
    }

    void run() {
        for (uint64_t before = now(); ending == 0;) {
            std::this_thread::sleep_for(std::chrono::microseconds{poll_period - now() % poll_period});
            const uint64_t time = now();
            const auto is_due = [&](uint64_t period) { return time / period != before / period; };
            if (started_) receive();
            if (is_due(send_period)) {
                for (std::string line; std::cin.rdbuf()->in_avail() > 0 && std::getline(std::cin, line);)
                    commands_.at(line)();
                if (started_) send();
            }
            if (is_due(report_period)) say("report: " + verifier_.report());
            before = time;
        }
        stop();
    }

private:
    void start() {
        if (!std::exchange(plugged_, true)) must(rte_dev_probe(device_.c_str()), "plug the port in");
        rte_eth_conf config{};
        config.rxmode.offloads = RTE_ETH_RX_OFFLOAD_SCATTER;
        must(rte_eth_dev_configure(port, plan_.queues, plan_.queues, &config), "configure the port");
        for (uint16_t queue = 0; queue < plan_.queues; ++queue) {
            must(rte_eth_rx_queue_setup(port, queue, 0, 0, nullptr, pool_.get()), "set up a receive queue");
            must(rte_eth_tx_queue_setup(port, queue, 0, 0, nullptr), "set up a transmit queue");
        }
        std::vector<rte_ether_addr> macs;
        macs.reserve(plan_.groups.size());
        for (const IpAddress& group : plan_.groups)
            macs.push_back(std::bit_cast<rte_ether_addr>(inet::group_mac(group)));
        must(rte_eth_dev_set_mc_addr_list(port, macs.data(), macs.size()), "join the groups");
        must(rte_eth_dev_start(port), "start the port");
        started_ = true;
    }

    void stop() {
        if (std::exchange(started_, false)) must(rte_eth_dev_stop(port), "stop the port");
        if (const unsigned held = rte_mempool_in_use_count(pool_.get()))
            say(fmt::format("fault: {} mbufs are in use after a stop", held));
    }

    void unplug() {
        rte_dev_remove(ipath::info_of(port).device);
        plugged_ = false;
    }

    void receive() {
        std::array<rte_mbuf*, 32> room{};
        for (uint16_t queue = 0; queue < plan_.queues; ++queue)
            while (const uint16_t count = rte_eth_rx_burst(port, queue, room.data(), room.size()))
                for (rte_mbuf* mbuf : std::span{room}.first(count)) judge(Owned<rte_mbuf>{mbuf}.get());
    }

    void judge(const rte_mbuf* packet) {
        frame_.resize(packet->pkt_len);
        const char* flaw = nullptr;
        if (rte_mbuf_check(packet, 1, &flaw) != 0 || !gather(packet, 0, frame_))
            return say(fmt::format("fault: corrupt mbuf: {}", flaw));
        if (const std::string fault = verifier_.judge(frame_); !fault.empty()) say("fault: " + fault);
    }

    // In a new order each time, or a full queue would always cost the same flows their packets.
    void send() {
        std::vector<size_t> order(plan_.flows.size());
        std::iota(order.begin(), order.end(), 0);
        std::shuffle(order.begin(), order.end(), random_);
        for (const size_t flow : order) send_train(flow);
    }

    // What the port does not take is lost, like all else that a fault may cost.
    void send_train(size_t index) {
        const Flow& flow = plan_.flows[index];
        std::vector<rte_mbuf*> train;
        for (size_t left = pace_ * (1 + random_() % (flow.longest > 256 ? 2 : 8)); left > 0; --left) {
            const size_t any_size = shortest_packet + random_() % (flow.longest - shortest_packet);
            write_frame(frame_, flow, {sequences_[index]++, now()},
                        random_() % 8 == 0 ? flow.longest : any_size);
            if (spoil_) std::exchange(spoil_, {})();
            if (auto packet = make_packet(pool_.get(), frame_)) train.push_back(packet.release());
        }
        const uint16_t taken = rte_eth_tx_burst(port, index % plan_.queues, train.data(), train.size());
        for (rte_mbuf* refused : std::span{train}.subspan(taken)) rte_pktmbuf_free(refused);
    }

    void misdeliver() {
        Flow flow = plan_.flows.at(0);
        flow.destination.bytes.back() ^= 0x80;
        write_frame(frame_, flow, {}, shortest_packet);
        std::fill_n(frame_.begin(), RTE_ETHER_ADDR_LEN, 0xff);
    }

    Plan plan_;
    std::string device_;
    Owned<rte_mempool> pool_ = make_pool("soak", 4095, RTE_MBUF_DEFAULT_DATAROOM, SOCKET_ID_ANY);
    Verifier verifier_{plan_.own, plan_.groups};
    // No flow sends a packet each microsecond, so numbers that start at the time are new after a restart.
    std::vector<uint64_t> sequences_ = std::vector(plan_.flows.size(), now());
    std::minstd_rand random_{uint32_t(now())};
    std::vector<uint8_t> frame_;
    std::vector<std::vector<uint8_t>> hoard_;
    std::function<void()> spoil_;
    size_t pace_ = 1;
    bool plugged_ = true;
    bool started_ = false;

    static constexpr size_t leak_size = 32 << 20;
    const std::map<std::string, std::function<void()>> commands_{
        {"start", [this] { start(); }},
        {"stop", [this] { stop(); }},
        {"unplug", [this] { stop(), unplug(); }},
        {"hush", [this] { pace_ = 0; }},
        {"send", [this] { pace_ = 1; }},
        {"flood", [this] { pace_ = 32; }},
        // These show that the checks can fail.
        {"corrupt", [this] { spoil_ = [this] { frame_.back() ^= 1; }; }},
        {"duplicate", [this] { --sequences_.at(0); }},
        {"misdeliver", [this] { spoil_ = [this] { misdeliver(); }; }},
        {"crash", [] { std::raise(SIGKILL); }},
        {"leak heap", [this] { hoard_.emplace_back(leak_size, 1); }},
        {"leak DPDK_heap", [] { std::ignore = rte_malloc(nullptr, leak_size, 0); }},
        {"leak shared",
         [] { std::ignore = mmap(nullptr, leak_size, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0); }},
        {"leak descriptors", [] { std::ignore = dup(STDIN_FILENO); }},
        {"leak mbufs", [this] { std::ignore = rte_pktmbuf_alloc(pool_.get()); }},
    };
};

}  // namespace
}  // namespace soak

int main(int argc, char** argv) try {
    std::ios::sync_with_stdio(false);  // Or in_avail() would never see anything.
    std::signal(SIGTERM, [](int) { soak::ending = 1; });
    const ipath::Eal eal{argc, argv};
    soak::Peer{soak::Plan{std::span(argv, argc).subspan(1)}}.run();
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "soak_peer: %s\n", error.what());
    return 1;
}
