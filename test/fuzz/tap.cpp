#include "tap.hpp"

#include <infiniband/umad_cm.h>

#include "ipath/ipath_pmd/port/datagram_channel.hpp"
#include "ipath/ipath_pmd/wire/cm_messages.hpp"

#include "forgery.hpp"
#include "landmark.hpp"

namespace ipath::fuzz {
namespace {

Mad* mad_in(Buffer& packet) {
    const auto view = parse_packet(packet);
    if (!view || view->bth.dest_qp.get() > Qpn::gsi || view->payload.size() != sizeof(Mad)) return nullptr;
    return reinterpret_cast<Mad*>(&packet[view->payload.data() - packet.data()]);
}

size_t kind_of(Buffer& packet) {
    const Mad* mad = mad_in(packet);
    return mad != nullptr ? mad->header.attribute.get() + 7 * mad->header.method : packet.size();
}

void repair_ipoib(Buffer& packet) {
    const auto view = parse_packet(packet);
    if (view && view->bth.dest_qp.get() > Qpn::gsi && view->payload.size() > sizeof(PayloadTag))
        repair_ip({const_cast<uint8_t*>(&view->payload[sizeof(PayloadTag)]),
                   view->payload.size() - sizeof(PayloadTag)});
}

void copy_ids(Buffer& from, Buffer& to) {
    const Mad* real = mad_in(from);
    Mad* forged = mad_in(to);
    if (real == nullptr || forged == nullptr) return;
    forged->header.transaction = real->header.transaction;
    if (real->header.management_class != UMAD_CLASS_CM) return;
    forged->as<cm::Ids>().local = real->as<cm::Ids>().local;
    if (real->header.attribute.get() < UMAD_CM_ATTR_SIDR_REQ)
        forged->as<cm::Ids>().remote = real->as<cm::Ids>().remote;
}

}  // namespace

TappedLink::TappedLink(Tap& tap) : Link{tap.loop_}, tap_{tap}, number_{tap.links_.size()} {
    tap.links_.push_back(this);
}

// With no CRCs in use, the frame's last bytes are never to be read, and so they need not exist.
void TappedLink::hear(const Buffer& packet) {
    if (up_) deliver({packet.data(), packet.size() + crcs_size});
}

void TappedLink::set_up(bool up) {
    up_ = up;
    announce_change();
}

void TappedLink::transmit(Bytes frame) {
    constexpr size_t most_on_the_way = 1024;
    const Bytes packet = frame.first(frame.size() - crcs_size);
    REQUIRE(adapter == nullptr || parse_packet(packet));
    if (tap_.on_the_way_.size() < most_on_the_way)
        tap_.on_the_way_.push_back({number_ ^ 1, buffer_of(packet)});
}

void TappedLink::reset(const std::string& cause) { fail(cause.c_str(), __FILE__, __LINE__); }

std::shared_ptr<SoftPort> Tap::add_adapter(Guid guid) {
    auto port = std::make_shared<SoftPort>(loop_, "tapped", std::make_unique<TappedLink>(*this), guid);
    links_.back()->adapter = port.get();
    return port;
}

void Tap::plug_in() {
    for (TappedLink* link : links_) link->set_up(true);
}

std::optional<Tap::Packet> Tap::next() {
    if (!loop_.run_until([this] { return !on_the_way_.empty(); }, 2ms)) return std::nullopt;
    Packet packet = std::move(on_the_way_.front());
    on_the_way_.pop_front();
    return packet;
}

void Tap::deliver(const Packet& packet) {
    if (packet.to >= links_.size()) return;
    TappedLink& link = *links_[packet.to];
    if (link.adapter == nullptr || !link.is_up() || parse_packet(packet.bytes))
        return link.hear(packet.bytes);
    const uint64_t drops = total(*link.adapter, "rx_drop_");
    link.hear(packet.bytes);
    REQUIRE(total(*link.adapter, "rx_drop_") == drops + 1);
}

void Tap::pass(size_t packets) {
    for (; packets > 0; --packets) {
        auto packet = next();
        if (!packet) return;
        deliver(history_.emplace_back(std::move(*packet)));
    }
}

void Tap::play(Step& step) {
    switch (const auto action = step.choose<Tamper>()) {
    case Tamper::pass:
        return pass(step.byte());
    case Tamper::replay:
        if (!history_.empty()) {
            Packet packet = history_[history_.size() - 1 - step.byte() % history_.size()];
            step.patch(packet.bytes);
            deliver(packet);
        }
        return;
    case Tamper::forge: {
        const size_t to = step.byte() % links_.size();
        return deliver({to, step.flag() ? sealed(step.rest()) : step.rest()});
    }
    case Tamper::wait:
        return loop_.run_for(budget_.spend(step));
    case Tamper::replug: {
        TappedLink& link = *step.among(links_);
        return link.set_up(!link.is_up());
    }
    default:
        auto packet = next();
        if (!packet || action == Tamper::drop) return;
        if (action == Tamper::replace) {
            Buffer forged = sealed(step.rest());
            if (const size_t kind = kind_of(forged); kind == kind_of(packet->bytes))
                pass_landmark(31 * kind + history_.size() % 32);
            copy_ids(packet->bytes, forged);
            repair_ipoib(forged);
            packet->bytes = std::move(forged);
        }
        step.patch(packet->bytes);
        deliver(history_.emplace_back(std::move(*packet)));
    }
}

}  // namespace ipath::fuzz
