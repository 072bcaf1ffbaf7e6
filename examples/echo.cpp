// An echo server and its client, on any link.
//
//   rdma-echo [EAL options] -- LINK ADDRESS/LENGTH                  serves one client
//   rdma-echo [EAL options] -- LINK ADDRESS/LENGTH SERVER TEXT      prints what comes back

#include <cstdio>
#include <thread>

#include "ipath/core/control_thread.hpp"
#include "ipath/rdmacm/rdma_cm.hpp"
#include "ipath/stack/stack.hpp"

using namespace std::chrono_literals;
using ipath::inet::IpAddress;

constexpr uint16_t echo_port = 7;

class Echo {
public:
    // Set-up and teardown need the control loop's lock. Nothing in between does.
    Echo(ipath::ControlLoop& loop, const rdmacm::DeviceOptions& device) : stack_{loop, device} {}
    [[nodiscard]] bool is_up() const { return stack_.device().is_up(); }

    void serve() {
        const auto listener = channel_.create_id();
        listener->bind_addr({IpAddress::parse("::"), echo_port});
        listener->listen();
        const auto client = await(RDMA_CM_EVENT_CONNECT_REQUEST).request;
        give_qp(*client);
        client->accept();
        await(RDMA_CM_EVENT_ESTABLISHED);
        send(*client, receive());
        await(RDMA_CM_EVENT_DISCONNECTED);
    }

    std::string ask(const IpAddress& server, std::string_view text) {
        const auto id = channel_.create_id();
        id->resolve_addr({}, {server, echo_port}, 2s);
        await(RDMA_CM_EVENT_ADDR_RESOLVED);
        id->resolve_route(2s);
        await(RDMA_CM_EVENT_ROUTE_RESOLVED);
        give_qp(*id);
        id->connect();
        await(RDMA_CM_EVENT_ESTABLISHED);
        if (text.size() > outgoing_.size()) throw std::runtime_error{"the text is over 4096 bytes"};
        std::ranges::copy(text, outgoing_.begin());
        send(*id, outgoing_.first(text.size()));
        const ipath::Bytes echo = receive();
        return {echo.begin(), echo.end()};  // The end of the id disconnects it.
    }

private:
    // No call blocks, so a real application does its other work in these two loops.
    rdmacm::Event await(rdma_cm_event_type expected) {
        for (;; cq_->poll({})) {
            auto event = channel_.poll();
            if (event && event->event == expected) return std::move(*event);
            if (event && event->is_error()) throw std::runtime_error{to_string(*event)};
        }
    }
    ipath::Bytes receive() {
        for (ibv_wc done{};;) {
            if (cq_->poll({&done, 1}).empty()) {
                if (const auto event = channel_.poll(); event && !event->request)
                    throw std::runtime_error{to_string(*event)};
            } else if (done.status != IBV_WC_SUCCESS) {
                throw std::runtime_error{ibv_wc_status_str(done.status)};
            } else if (done.opcode == IBV_WC_RECV) {
                return incoming_.first(done.byte_len);
            }
        }
    }

    void give_qp(rdmacm::Id& id) {
        id.create_qp(*queue_, *domain_, {.send_cq = cq_.get(), .recv_cq = cq_.get(), .cap = {1, 1, 1, 1}});
        id.post_recv(0, region_->piece(incoming_));
    }
    void send(const rdmacm::Id& id, ipath::Bytes bytes) {
        ibv_sge piece = region_->piece(bytes);
        ibv_send_wr request{.sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND};
        ibv_send_wr* bad = nullptr;
        if (id.qp()->post_send(&request, &bad) != 0) throw std::runtime_error{"cannot send"};
    }

    rdmacm::Stack stack_;
    std::array<uint8_t, 8192> memory_{};
    ipath::MutableBytes incoming_ = std::span{memory_}.first(4096);
    ipath::MutableBytes outgoing_ = std::span{memory_}.last(4096);
    std::unique_ptr<ipath::ProtectionDomain> domain_ = stack_.port().open_domain();
    std::unique_ptr<ipath::MemoryRegion> region_ = domain_->register_memory(memory_, IBV_ACCESS_LOCAL_WRITE);
    std::unique_ptr<ipath::VerbsQueue> queue_ = stack_.port().open_queue();
    std::unique_ptr<ipath::CompletionQueue> cq_ = queue_->create_cq(4);
    rdmacm::EventChannel channel_{stack_.provider()};
};

int main(int argc, char** argv) try {
    const ipath::Eal eal{argc, argv};
    if (argc != 3 && argc != 5) throw std::runtime_error{"after --, give LINK ADDRESS/LENGTH [SERVER TEXT]"};
    rdmacm::DeviceOptions device;
    device.set("link", argv[1]);
    device.set("ip", argv[2]);

    const auto loop = ipath::background_control_loop();
    std::unique_lock lock{*loop};
    Echo echo{*loop, device};
    for (; !echo.is_up(); lock.lock()) {
        lock.unlock();
        std::this_thread::sleep_for(1ms);
    }
    lock.unlock();
    const ipath::Subscription lock_for_teardown{[&] { lock.lock(); }};

    if (argc == 3) echo.serve();
    if (argc == 5) std::puts(echo.ask(IpAddress::parse(argv[3]), argv[4]).c_str());
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "rdma-echo: %s\n", error.what());
    return 1;
}
