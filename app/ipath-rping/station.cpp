#include "station.hpp"

#include <csignal>

#include <CLI/App.hpp>

#include "ipath/core/log.hpp"

namespace rdmacm {
namespace {

using namespace ipath;  // NOLINT(google-build-using-namespace)

constexpr Duration resolve_timeout = 2s;  // As rdma-core's programs have it.
constexpr Duration spin_time = 200us;

volatile std::sig_atomic_t interrupted = 0;

}  // namespace

void add_device_options(CLI::App& app, DeviceOptions& options) {
    const auto add = [&](std::string_view key, const std::string& meaning) {
        return app
            .add_option_function<std::vector<std::string>>(
                "--" + std::string{key},
                [&options, key](const auto& values) {
                    for (const std::string& value : values) options.set(key, value);
                },
                meaning)
            ->allow_extra_args(false);
    };
    add("ip", "Our own ADDRESS/LENGTH; may be repeated");
    add("pkey", "The partition");
    for (const std::string_view key : roce::Options::keys)
        if (key != "ip") add(key, "For a roce: link");
    for (const std::string_view key : PortOptions::keys) add(key, "As net_ipoib's " + std::string{key} + "=");
}

void post_send(QueuePair& qp, ibv_send_wr request, ibv_sge piece) {
    request.sg_list = &piece;
    request.num_sge = 1;
    ibv_send_wr* bad = nullptr;
    if (const int error = qp.post_send(&request, &bad)) throw SetupError::from_errno(error, "post a send");
}

Station::Station(const DeviceOptions& options) : stack{loop, options} {
    for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { interrupted = 1; });
    const auto done = [this] { return stack.device().is_up() || interrupted != 0; };
    if (!loop.run_until(done, 3s)) log::info("waiting: {}", stack.device().why_down());
    while (!stack.device().is_up()) turn();
}

Station::~Station() {
    events.clear();
    channel.sync();
    // A link may send the last DREQ or DREP only in a later turn.
    loop.run_for(2 * ControlLoop::poll_interval);
}

void Station::turn() {
    if (interrupted != 0) throw Interrupted{};
    const size_t before = events.size() + completions.size();
    loop.turn(channel.settled() && loop.now() - last_news_ > spin_time ? ControlLoop::poll_interval
                                                                       : Duration{});
    while (auto event = channel.poll()) events.push_back(std::move(*event));
    std::array<ibv_wc, 16> room;
    std::ranges::copy(cq->poll(room), std::back_inserter(completions));
    if (events.size() + completions.size() != before) last_news_ = loop.now();
}

Event Station::next_event() {
    for (;; events.pop_front()) {
        while (events.empty()) turn();
        if (events.front().event != RDMA_CM_EVENT_TIMEWAIT_EXIT) break;
    }
    Event event = std::move(events.front());
    events.pop_front();
    return event;
}

Event Station::expect(rdma_cm_event_type expected) {
    Event event = next_event();
    if (event.event != expected) throw SetupError{to_string(event)};
    return event;
}

ibv_wc Station::next_completion() {
    while (completions.empty()) turn();
    const ibv_wc done = completions.front();
    completions.pop_front();
    if (done.status != IBV_WC_SUCCESS)
        throw SetupError{std::string{"a request failed: "} + ibv_wc_status_str(done.status)};
    return done;
}

std::unique_ptr<Id> Station::route_to(const Address& destination, rdma_port_space space,
                                      const std::optional<Address>& source) {
    auto id = channel.create_id(space);
    id->resolve_addr(source, destination, resolve_timeout);
    expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    id->resolve_route(resolve_timeout);
    expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
    return id;
}

std::unique_ptr<Id> Station::listen_at(const Address& address, rdma_port_space space) {
    auto id = channel.create_id(space);
    id->bind_addr(address);
    id->listen();
    while (!channel.settled()) turn();
    if (!events.empty() && events.front().failed_call != nullptr) throw SetupError{next_event().why};
    return id;
}

QueuePairOptions Station::qp_options(uint32_t depth) const {
    return {.send_cq = cq.get(), .recv_cq = cq.get(), .cap = {depth, depth, 1, 1}, .signal_all = true};
}

}  // namespace rdmacm
