#include <algorithm>

#include "ipath/ipath_pmd/transport/datagram_receiver.hpp"
#include "ipath/ipath_pmd/transport/datagram_sender.hpp"

namespace ipath {
namespace {

constexpr size_t usual_groups = 4096;

// The software HCA's datagram channel: one UD QP, which has a lane to itself.
class SoftDatagramChannel final : public DatagramChannel {
public:
    SoftDatagramChannel(SoftPort& port, const DatagramOptions& options)
        : port_{port},
          options_{options},
          lane_{port.link().mesh().reserve_lane()},
          control_checker_{port.violations()} {
        publish();
        Mesh& mesh = port.link().mesh();
        std::vector<Inbox*> inboxes;
        for (size_t queue = 0; queue < options.receive_queues.size(); ++queue) {
            receivers_.push_back(
                std::make_unique<SoftDatagramReceiver>(options, queue, published_, port.violations()));
            inboxes.push_back(&receivers_.back()->inbox());
        }
        if (!inboxes.empty()) wiring_.push_back(mesh.open_lane(Plane::datagram, lane_.lane, inboxes, true));
        for (const auto& queue : options.send_queues) {
            senders_.push_back(
                std::make_unique<SoftDatagramSender>(*queue.gate, lane_.lane, options.frame_header));
            wiring_.push_back(mesh.connect(Plane::datagram, senders_.back()->outbox()));
        }
        wiring_.push_back(port.on_event([this](PortEvent) { publish(); }));
        wiring_.push_back(
            port.on_control_datagram([this](const PacketView& packet) { return hear(packet); }));
    }

    [[nodiscard]] Qpn qpn() const override { return qpn_at(lane_.lane, 0); }
    DatagramSender& sender(size_t queue) override { return *senders_.at(queue); }
    DatagramReceiver& receiver(size_t queue) override { return *receivers_.at(queue); }

    void activate(uint16_t pkey_index, Qkey qkey) override {
        keys_ = Keys{pkey_index, qkey};
        publish();
    }
    void deactivate() override {
        keys_.reset();
        publish();
    }

    Subscription attach(const Gid& mgid, Lid /*mlid*/) override {
        return Subscription{[entry = groups_.pin(std::bit_cast<inet::IpAddress>(mgid))] {}};
    }

    std::unique_ptr<Destination> make_destination(const AddressVector& path, Qpn remote) override {
        const PortAttributes& attributes = port_.attributes();
        const auto source = Lid(raw(attributes.lid) | (path.source_path_bits & ((1U << attributes.lmc) - 1)));
        return std::make_unique<SoftDestination>(
            HeaderTemplate::Fields{source, path.dlid, path.sl, path.global, filter_->pkey, remote},
            Deth{.qkey = filter_->qkey, .source_qp = qpn()},
            attributes.owns(path.dlid) ? Side::local : Side::remote);
    }

    void send_control(const Destination& destination, PayloadTag tag, Bytes body) override {
        if (sizeof tag + body.size() > send_mtu_) return ++control_not_sent_, void();
        const auto& to = static_cast<const SoftDestination&>(destination);
        std::vector<uint8_t> payload(sizeof tag + body.size());
        std::ranges::copy(body, std::ranges::copy(tag, payload.begin()).out);
        port_.send_control(make_datagram(to.headers, to.prebuilt.deth.qkey.get(), qpn(), payload));
    }

    void report(Tally& tally) const override {
        tally["tx_drop_control_not_sent"] += control_not_sent_;
        control_checker_.report(tally);
        for (const auto& receiver : receivers_) receiver->checker().report(tally);
        for (const auto& sender : senders_) sender->drops().report(tally, "tx_drop_");
    }

private:
    struct Keys {
        uint16_t pkey_index;
        Qkey qkey;
    };

    // Brings the queues up to date with the keys and the port.
    void publish() {
        auto filter = std::make_shared<DatagramFilter>(
            DatagramFilter{.qpn = qpn(), .port = port_.attributes(), .groups = &groups_});
        if (keys_ && keys_->pkey_index < filter->port.pkeys.size()) {
            filter->ready = true;
            filter->pkey = filter->port.pkeys[keys_->pkey_index];
            filter->qkey = keys_->qkey;
        }
        filter->finish();
        published_.store(filter.get(), std::memory_order_release);
        port_.loop().retire(std::exchange(filter_, filter));

        const bool may_send = filter->ready && filter->port.state == IBV_PORT_ACTIVE;
        const uint32_t mtu = may_send ? mtu_bytes(filter->port.active_mtu) : 0;
        if (std::exchange(send_mtu_, mtu) == mtu) return;
        for (size_t queue = 0; queue < senders_.size(); ++queue) {
            const Gate::Claim claim{*options_.send_queues[queue].gate};
            senders_[queue]->set_mtu(mtu);
        }
    }

    bool hear(const PacketView& packet) {
        const Qpn addressed = packet.bth.dest_qp.get();
        if (addressed != qpn() && addressed != Qpn::multicast) return false;
        const auto accepted = control_checker_.check(*filter_, packet);
        if (accepted && options_.control_received)
            options_.control_received(accepted->arrival, accepted->body);
        return true;
    }

    SoftPort& port_;
    DatagramOptions options_;
    Mesh::Reservation lane_;
    std::optional<Keys> keys_;
    inet::AdjacencyTable groups_{port_.loop(), usual_groups};
    uint32_t send_mtu_ = 0;
    std::shared_ptr<const DatagramFilter> filter_;
    // Read by every receive burst, so apart from what control writes.
    alignas(cache_line) std::atomic<const DatagramFilter*> published_{nullptr};
    alignas(cache_line) DatagramChecker control_checker_;
    uint64_t control_not_sent_ = 0;
    std::vector<std::unique_ptr<SoftDatagramReceiver>> receivers_;
    std::vector<std::unique_ptr<SoftDatagramSender>> senders_;
    std::vector<Subscription> wiring_;
};

}  // namespace

std::unique_ptr<DatagramChannel> SoftPort::open_datagram(const DatagramOptions& options) {
    return std::make_unique<SoftDatagramChannel>(*this, options);
}

}  // namespace ipath
