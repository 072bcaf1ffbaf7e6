#include "ipath/ipath_pmd/verbs/datagram_channel.hpp"

#include <deque>

#include <rte_errno.h>

#include "ipath/core/log.hpp"
#include "ipath/ipath_pmd/port/verbs.hpp"
#include "ipath/ipath_pmd/verbs/datagram_receiver.hpp"
#include "ipath/ipath_pmd/verbs/datagram_sender.hpp"

namespace ipath::verbs {
namespace {

constexpr Duration drain_limit = 500ms;
constexpr Duration retry_interval = 1s;

IPATH_COUNTER_NAMES(ChannelEvent, tx_drop_control_not_sent, qp_restarts, attach_failures)

// A QP that receives, a QP for each send queue, and one for control's sends.
class Channel final : public DatagramChannel {
public:
    Channel(Port& port, Device& device, uint8_t number, const DatagramOptions& options)
        : port_{port},
          device_{device},
          number_{number},
          options_{options},
          control_gate_{port.loop().readers()},
          tick_{port.loop(), [this] { tend(); }} {
        if (options_.receive_queues.empty()) {
            // Control stands in for good, and ARP and ND still arrive.
            own_pool_ = make_pool("verbs_control", 255, options.frame_header + max_payload, SOCKET_ID_ANY);
            options_.receive_queues.push_back({&control_gate_, own_pool_.get()});
        }
        ingress_ = std::make_unique<Ingress>(device, number, options_, port.attributes().max_mtu, published_);
        for (const auto& queue : options.send_queues)
            senders_.push_back(std::make_unique<Sender>(device, number, queue, options.frame_header));
        senders_.push_back(
            std::make_unique<Sender>(device, number, DatagramOptions::Send{&control_gate_}, 0));
        follow_port();
        port_events_ = port.on_event([this](PortEvent) { follow_port(); });
        device_events_ = device.on_event([this](const ibv_async_event& event) {
            each_queue([&](auto& queue) {
                if (queue.qp().is_subject_of(event)) queue.fail();
            });
        });
    }

    ~Channel() override {
        deactivate();
        // A QP that is attached cannot be destroyed.
        while (!attachments_.empty()) detach(attachments_.begin()->first);
    }

    [[nodiscard]] Qpn qpn() const override { return ingress_->qp().number(); }
    DatagramSender& sender(size_t queue) override { return *senders_.at(queue); }
    DatagramReceiver& receiver(size_t queue) override { return ingress_->queue(queue); }

    void activate(uint16_t pkey_index, Qkey qkey) override {
        const DatagramKeys keys{pkey_index, qkey};
        if (keys_ == keys) return;
        deactivate();
        if (device_.removed()) return;
        keys_ = keys;
        each_queue([this](auto& queue) { start(queue); });
        tick_.start(ControlLoop::poll_interval);
    }

    void deactivate() override {
        if (!std::exchange(keys_, std::nullopt)) return;
        tick_.cancel();
        const Instant deadline = std::chrono::steady_clock::now() + (device_.removed() ? 0ms : drain_limit);
        each_queue([&](auto& queue) { queue.stop(deadline); });
        retired_addresses_.clear();
    }

    Subscription attach(const Gid& mgid, Lid mlid) override {
        // Adapters know a group by its MGID alone, so detaching an old MLID later would end the new one too.
        const auto old = attachments_.find(mgid);
        const unsigned users = old == attachments_.end() ? 0 : old->second.users;
        const bool moved = users > 0 && old->second.mlid != mlid;
        const auto gid = load<ibv_gid>(&mgid);
        if (moved) ibv_detach_mcast(ingress_->qp().get(), &gid, raw(old->second.mlid));
        attachments_[mgid] = {mlid, users + 1};
        if (users == 0 || moved) {
            publish();
            if (const int code = ibv_attach_mcast(ingress_->qp().get(), &gid, raw(mlid))) {
                events_.add(ChannelEvent::attach_failures);
                log::error("{}: cannot receive group {}: {}; the adapter holds at most {} groups",
                           port_.name(), to_string(mgid), rte_strerror(code), device_.limits().max_mcast_grp);
            }
        }
        return Subscription{[this, mgid] {
            if (--attachments_.at(mgid).users == 0) detach(mgid);
        }};
    }

    std::unique_ptr<Destination> make_destination(const AddressVector& path, Qpn remote) override {
        ibv_ah_attr attributes = to_ah_attr(path, port_.attributes());
        attributes.port_num = number_;
        auto destination = std::make_unique<OwnedDestination>(*this);
        destination->address = {ibv_create_ah(device_.domain(), &attributes), raw(remote),
                                keys_ ? raw(keys_->qkey) : 0};
        return destination;
    }

    void send_control(const Destination& to, PayloadTag tag, Bytes body) override {
        Sender& sender = *senders_.back();
        rte_mbuf* packet = make_packet(sender.spare_pool(), body).release();
        const Departure departure{&to, tag};
        if (packet != nullptr && sender.send({&packet, 1}, &departure) == 1) return;
        rte_pktmbuf_free(packet);
        events_.add(ChannelEvent::tx_drop_control_not_sent);
    }

    void report(Tally& tally) const override {
        events_.report(tally);
        ingress_->report(tally);
        for (const auto& sender : senders_) sender->report(tally);
    }

private:
    struct Attachment {
        Lid mlid;
        unsigned users;
    };

    struct OwnedDestination final : VerbsDestination {
        explicit OwnedDestination(Channel& owner) : channel{owner} {}
        ~OwnedDestination() override { channel.retire(Handle<ibv_ah>{address.ah}); }
        Channel& channel;
    };

    // An address handle, until each sender has completed what it had posted when the handle's last user went.
    struct RetiredAddress {
        Handle<ibv_ah> handle;
        std::vector<uint64_t> posted;
    };

    template <class Action>
    void each_queue(Action action) {
        action(*ingress_);
        for (const auto& sender : senders_) action(*sender);
    }

    template <class Queue>
    void start(Queue& queue) {
        const int code = queue.start(*keys_);
        if (code == 0) return;
        log::error("{}: cannot start a queue pair: {}; it will be tried again", port_.name(),
                   rte_strerror(code));
        queue.fail();
        next_restart_ = port_.loop().now() + retry_interval;
    }

    void follow_port() {
        if (device_.removed()) deactivate();
        const PortAttributes& attributes = port_.attributes();
        for (const auto& sender : senders_)
            sender->set_mtu(attributes.state == IBV_PORT_ACTIVE ? mtu_bytes(attributes.active_mtu) : 0);
        publish();
    }

    void publish() {
        auto filter = std::make_shared<GroupFilter>(GroupFilter{.port = port_.attributes()});
        for (const auto& [mgid, attachment] : attachments_) filter->groups.push_back(mgid);
        for (const auto& sender : senders_) filter->own_qps.push_back(sender->qp().number());
        published_.store(filter.get(), std::memory_order_release);
        port_.loop().retire(std::exchange(filter_, filter));
    }

    void detach(Gid mgid) {
        const auto gid = load<ibv_gid>(&mgid);
        ibv_detach_mcast(ingress_->qp().get(), &gid, raw(attachments_.at(mgid).mlid));
        attachments_.erase(mgid);
        publish();
    }

    void retire(Handle<ibv_ah> handle) {
        if (!keys_) return;
        RetiredAddress& retired = retired_addresses_.emplace_back(RetiredAddress{std::move(handle)});
        for (const auto& sender : senders_) retired.posted.push_back(sender->posted());
    }

    [[nodiscard]] bool is_unused(const RetiredAddress& retired) const {
        return std::ranges::equal(senders_, retired.posted, std::greater_equal{}, &Sender::completed);
    }

    void tend() {
        tick_.start(ControlLoop::poll_interval);
        const Instant now = port_.loop().now();
        each_queue([&](auto& queue) {
            if (queue.tend(now) || now < next_restart_) return;
            // Reset is the one way out of SQE and Error alike.
            events_.add(ChannelEvent::qp_restarts);
            queue.stop({});
            start(queue);
        });
        while (!retired_addresses_.empty() && is_unused(retired_addresses_.front()))
            retired_addresses_.pop_front();
        deliver_to_control();
    }

    void deliver_to_control() {
        std::array<rte_mbuf*, max_burst> packets;
        std::array<Arrival, max_burst> arrivals;
        std::array<uint8_t, max_payload> spare;
        const size_t count = ingress_->for_control().receive(packets, arrivals.data());
        for (size_t i = 0; i < count; ++i) {
            const Owned<rte_mbuf> packet{packets[i]};
            const auto body = std::span{spare}.first(packet->pkt_len - options_.frame_header);
            gather(packet.get(), options_.frame_header, body);
            if (options_.control_received) options_.control_received(arrivals[i], body);
        }
        if (count == max_burst && keys_) tick_.start();
    }

    // Read by receive bursts, so apart from what control writes.
    alignas(cache_line) std::atomic<const GroupFilter*> published_{nullptr};
    alignas(cache_line) Port& port_;
    Device& device_;
    uint8_t number_;
    DatagramOptions options_;
    Gate control_gate_;
    Owned<rte_mempool> own_pool_;
    std::shared_ptr<const GroupFilter> filter_;
    std::unique_ptr<Ingress> ingress_;
    std::vector<std::unique_ptr<Sender>> senders_;  // The last is control's.
    std::optional<DatagramKeys> keys_;
    std::map<Gid, Attachment> attachments_;
    std::deque<RetiredAddress> retired_addresses_;
    Counters<ChannelEvent> events_;
    Instant next_restart_{};
    Timer tick_;
    Subscription port_events_;
    Subscription device_events_;
};

}  // namespace

std::unique_ptr<DatagramChannel> open_datagram_channel(Port& port, Device& device, uint8_t number,
                                                       const DatagramOptions& options) {
    return std::make_unique<Channel>(port, device, number, options);
}

}  // namespace ipath::verbs
