#pragma once

#include <deque>

#include "ipath/core/error.hpp"
#include "ipath/rdmacm/rdma_cm.hpp"
#include "ipath/stack/stack.hpp"

namespace CLI {
class App;
}

namespace rdmacm {

// Adds --link, --ip and the rest.
void add_device_options(CLI::App& app, DeviceOptions& options);

// Bytes that QPs may use.
struct Buffer {
    Buffer(ipath::ProtectionDomain& domain, size_t size, unsigned remote_access = 0)
        : bytes(size), region{domain.register_memory(bytes, IBV_ACCESS_LOCAL_WRITE | remote_access)} {}

    [[nodiscard]] ibv_sge piece(size_t offset, size_t size) const {
        return region->piece(ipath::Bytes{bytes}.subspan(offset, size));
    }

    std::vector<uint8_t> bytes;
    std::unique_ptr<ipath::MemoryRegion> region;
};

// Posts one request of one piece. Throws a SetupError.
void post_send(ipath::QueuePair& qp, ibv_send_wr request, ibv_sge piece);

// A device and a queue, for a program whose one thread is both its worker and its control lcore.
class Station : ipath::Pinned {
public:
    // What any wait throws after SIGINT or SIGTERM, so that peers are told on the way out.
    struct Interrupted : std::runtime_error {
        Interrupted() : runtime_error{"interrupted"} {}
    };

    // Returns once the device is up.
    explicit Station(const DeviceOptions& options);
    ~Station();

    // Moves everything on once, and adds to `events` and `completions`. It sleeps a little if all is quiet.
    void turn();
    // These two wait. Another event than the expected one, or a failed completion, is a SetupError.
    Event expect(rdma_cm_event_type expected);
    ibv_wc next_completion();
    Event next_event();

    // An id that has had ROUTE_RESOLVED.
    std::unique_ptr<Id> route_to(const Address& destination, rdma_port_space space = RDMA_PS_TCP,
                                 const std::optional<Address>& source = {});
    // An id that is listening by now.
    std::unique_ptr<Id> listen_at(const Address& address, rdma_port_space space = RDMA_PS_TCP);
    [[nodiscard]] ipath::QueuePairOptions qp_options(uint32_t depth) const;

    ipath::ControlLoop loop;
    Stack stack;
    std::unique_ptr<ipath::ProtectionDomain> domain = stack.port().open_domain();
    std::unique_ptr<ipath::VerbsQueue> queue = stack.port().open_queue();
    std::unique_ptr<ipath::CompletionQueue> cq = queue->create_cq(4096);
    EventChannel channel{stack.provider()};
    std::deque<Event> events;
    std::deque<ibv_wc> completions;

private:
    ipath::Instant last_news_;
};

}  // namespace rdmacm
