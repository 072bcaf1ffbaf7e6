// The cost of a connection on shm: resolving, connecting with a QP at each end, disconnecting and destroying.
//
// The main lcore plays both hosts, their applications and their control loops in turn, and times the loops.
// A second lcore sends 64-byte messages between the same two ports, with and without that churn.
// Given "-- scale", it instead times the making of many connections that stay.

#include "ipath/rdmacm/rdma_cm.hpp"

#include <thread>

#include <fmt/core.h>
#include <rte_cycles.h>
#include <rte_launch.h>

#include "ipath/core/error.hpp"
#include "ipath/core/temporary_folder.hpp"
#include "ipath/stack/stack.hpp"

#include "memory.hpp"

namespace rdmacm {
namespace {

using namespace ipath;  // NOLINT(google-build-using-namespace)

constexpr uint32_t burst = 32;
constexpr uint32_t depth = 1024;  // Of the worker's QPs.
constexpr size_t trials = 9;
constexpr Duration trial_time = 200ms;
// Longer than timewait, so that connections leave it as fast as they enter.
constexpr Duration warm_up = 2500ms;

DeviceOptions device_at(const std::string& path, const char* address) {
    DeviceOptions device;
    device.set("link", "shm:" + path);
    device.set("ip", address);
    return device;
}

struct Host {
    Host(const std::string& path, const char* address) : stack{loop, device_at(path, address)} {}

    void turn() {
        const uint64_t start = rte_rdtsc_precise();
        loop.turn({});
        control_cycles += rte_rdtsc_precise() - start;
        cq->poll({});
    }

    ControlLoop loop;
    Stack stack;
    std::unique_ptr<ProtectionDomain> domain = stack.port().open_domain();
    std::array<uint8_t, 64> message{};
    std::unique_ptr<MemoryRegion> region = domain->register_memory(message, IBV_ACCESS_LOCAL_WRITE);
    std::unique_ptr<VerbsQueue> queue = stack.port().open_queue();
    std::unique_ptr<CompletionQueue> cq = queue->create_cq(16);
    std::unique_ptr<VerbsQueue> worker_queue = stack.port().open_queue();
    std::unique_ptr<CompletionQueue> worker_cq = worker_queue->create_cq(depth);
    EventChannel channel{stack.provider()};
    std::unique_ptr<Id> worker_id;
    std::unordered_map<Id*, std::unique_ptr<Id>> ids;
    uint64_t control_cycles = 0;
};

class Churn {
public:
    Churn() {
        while (!client.stack.device().is_up() || !server.stack.device().is_up()) turn(0);
        listener_->bind_addr(service_);
        listener_->listen();
        open();
        while (!client.worker_id || !server.worker_id) turn(0);
    }

    // Keeps that many connections on their way, and returns how many ended.
    uint64_t run(size_t at_once, Duration span) {
        const uint64_t before = ended_;
        for (const Instant end = client.loop.now() + span; client.loop.now() < end;) {
            turn(at_once);
            if (client.ids.empty() && at_once == 0) std::this_thread::sleep_for(ControlLoop::poll_interval);
        }
        return ended_ - before;
    }

    // Makes that many connections, `at_once` at a time, and keeps them.
    void keep(size_t count, size_t at_once) {
        keeping_ = true;
        while (kept_ < count) turn(std::min(count, kept_ + at_once));
    }

    TemporaryFolder folder;
    Host server{folder / "lab.sock", "198.18.0.1/24"};
    Host client{folder / "lab.sock", "198.18.0.2/24"};

private:
    void open() {
        auto id = client.channel.create_id();
        id->resolve_addr({}, service_, 10s);
        client.ids.emplace(id.get(), std::move(id));
    }

    void turn(size_t at_once) {
        while (client.ids.size() < at_once) open();
        for (Host* host : {&client, &server}) {
            host->turn();
            while (auto event = host->channel.poll()) answer(*host, *event);
        }
    }

    // A host's first connection is its worker's.
    static void give_qp(Host& host, Id& id) {
        if (host.worker_id)
            return id.create_qp(*host.queue, *host.domain,
                                {.send_cq = host.cq.get(), .recv_cq = host.cq.get()});
        CompletionQueue* cq = host.worker_cq.get();
        id.create_qp(*host.worker_queue, *host.domain,
                     {.send_cq = cq, .recv_cq = cq, .cap = {depth, depth, 1, 1}});
    }

    void answer(Host& host, Event& event) {
        Id& id = event.request ? *event.request : *event.id;
        switch (event.event) {
        case RDMA_CM_EVENT_ADDR_RESOLVED:
            return id.resolve_route(10s);
        case RDMA_CM_EVENT_ROUTE_RESOLVED:
            give_qp(host, id);
            return id.connect();
        case RDMA_CM_EVENT_CONNECT_REQUEST:
            host.ids.emplace(&id, std::move(event.request));
            give_qp(host, id);
            return id.accept();
        case RDMA_CM_EVENT_ESTABLISHED:
            if (!host.worker_id) {
                host.worker_id = std::move(host.ids.extract(&id).mapped());
            } else if (&host == &client) {
                if (keeping_)
                    ++kept_;
                else
                    id.disconnect();
            }
            return;
        case RDMA_CM_EVENT_DISCONNECTED:
            host.ids.erase(&id);
            ended_ += uint64_t(&host == &client);
            return;
        default:
            throw SetupError{to_string(event)};
        }
    }

    Address service_{inet::IpAddress::parse("198.18.0.1"), 7471};
    std::unique_ptr<Id> listener_ = server.channel.create_id();
    uint64_t ended_ = 0;
    bool keeping_ = false;
    size_t kept_ = 0;
};

// Both ends of one connection, on one lcore.
struct Worker {
    void run() {
        ibv_sge source = from.region->piece(from.message);
        ibv_sge sink = to.region->piece(to.message);
        std::array<ibv_send_wr, burst> sends{};
        std::array<ibv_recv_wr, burst> receives{};
        for (size_t i = 0; i < burst; ++i) {
            sends[i] = {.next = i > 0 ? &sends[i - 1] : nullptr,
                        .sg_list = &source,
                        .num_sge = 1,
                        .opcode = IBV_WR_SEND,
                        .send_flags = i > 0 ? 0U : unsigned{IBV_SEND_SIGNALED}};
            receives[i] = {.next = i > 0 ? &receives[i - 1] : nullptr, .sg_list = &sink, .num_sge = 1};
        }
        std::array<ibv_wc, 2 * size_t{burst}> room{};
        ibv_send_wr* bad_send = nullptr;
        ibv_recv_wr* bad_receive = nullptr;
        // Looked up once, because the hosts keep these pointers beside what the other lcore writes.
        QueuePair& sender = *from.worker_id->qp();
        QueuePair& receiver = *to.worker_id->qp();
        CompletionQueue& sent = *from.worker_cq;
        CompletionQueue& received = *to.worker_cq;
        for (size_t under_way = 0; !stopping.load(std::memory_order_relaxed);) {
            if (under_way < depth) {
                if (receiver.post_recv(&receives.back(), &bad_receive) != 0 ||
                    sender.post_send(&sends.back(), &bad_send) != 0 || room.front().status != IBV_WC_SUCCESS)
                    rte_exit(EXIT_FAILURE, "the worker's connection has failed\n");
                under_way += burst;
            }
            packets.add(received.poll(room).size());
            under_way -= burst * sent.poll(room).size();
        }
    }

    Host& from;
    Host& to;
    alignas(cache_line) Counter packets;
    std::atomic<bool> stopping{false};
};

double median(std::vector<double> figures) {
    std::ranges::sort(figures);
    return figures[figures.size() / 2];
}

void measure_control(Churn& churn, size_t at_once) {
    churn.run(at_once, warm_up);
    std::vector<double> rates;
    std::vector<double> client;
    std::vector<double> server;
    while (rates.size() < trials) {
        churn.client.control_cycles = churn.server.control_cycles = 0;
        const auto count = double(churn.run(at_once, trial_time));
        rates.push_back(count / std::chrono::duration<double>{trial_time}.count());
        client.push_back(double(churn.client.control_cycles) / count);
        server.push_back(double(churn.server.control_cycles) / count);
    }
    fmt::print(
        "{:3} at once: {:7.0f} connections a second; control cycles for each: {:.0f} active, {:.0f} "
        "passive\n",
        at_once, median(rates), median(client), median(server));
}

void measure_worker(Churn& churn, size_t at_once) {
    Worker worker{churn.client, churn.server};
    const auto body = [](void* argument) { return static_cast<Worker*>(argument)->run(), 0; };
    if (rte_eal_remote_launch(body, &worker, rte_get_next_lcore(-1, 1, 0)) != 0)
        throw SetupError{"the worker cannot start"};
    const Subscription running{[&] {
        worker.stopping = true;
        rte_eal_mp_wait_lcore();
    }};
    const auto cycles_a_packet = [&](size_t connections) {
        const uint64_t packets = worker.packets.get();
        const uint64_t start = rte_rdtsc();
        churn.run(connections, trial_time);
        return double(rte_rdtsc() - start) / double(worker.packets.get() - packets);
    };
    std::vector<double> quiet;
    std::vector<double> busy;
    while (quiet.size() < trials) {
        quiet.push_back(cycles_a_packet(0));
        busy.push_back(cycles_a_packet(at_once));
    }
    fmt::print("A worker's cycles a packet, both ends: {:.1f} alone, {:.1f} with {} at once ({:+.1f}%)\n",
               median(quiet), median(busy), at_once, 100 * (median(busy) / median(quiet) - 1));
}

void measure_scaling(size_t at_once) {
    for (const size_t count : {1000, 10'000}) {
        Churn churn;
        const double before = bench::mebibytes_allocated();
        const Instant start = churn.client.loop.now();
        churn.keep(count, at_once);
        const std::chrono::duration<double, std::milli> time = churn.client.loop.now() - start;
        fmt::print("{} connections with their QPs: {:.1f} ms, {:.1f} MiB\n", count, time.count(),
                   bench::mebibytes_allocated() - before);
    }
}

}  // namespace
}  // namespace rdmacm

int main(int argc, char** argv) try {
    const ipath::Eal eal{argc, argv};
    if (rte_lcore_count() < 2)
        throw ipath::SetupError{"there is no lcore for the worker", "give two, as with -l 0-1"};
    constexpr size_t many = 64;
    if (argc > 1 && argv[1] == std::string_view{"scale"}) return rdmacm::measure_scaling(many), 0;
    rdmacm::Churn churn;
    measure_control(churn, 1);
    measure_control(churn, many);
    measure_worker(churn, many);
    return 0;
} catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
}
