#include "support/simulator.hpp"

#include <gtest/gtest.h>

namespace ipath::test {

SimulatedLink::SimulatedLink(ControlLoop& loop, uint64_t seed)
    : Link{loop},
      random_{seed},
      gate_{loop.readers()},
      far_{loop, [this](const std::string& cause) { reset(cause); }},
      collector_{far_, gate_},
      distributor_{far_, gate_},
      tender_{loop.poll([this] { return tend(); })} {
    mesh().set_pump(this);
    mesh().set_pace(RingReader::Pace::eager);
}

void SimulatedLink::plug_into(SimulatedLink& other) {
    peer_ = &other;
    other.peer_ = this;
}

void SimulatedLink::start() { started_ = true; }

void SimulatedLink::stop() {
    started_ = false;
    if (!std::exchange(up_, false)) return;
    mesh().detach_peer();
    far_.detach_peer();
    mail_.clear();
    arrived_.clear();
}

void SimulatedLink::reset(const std::string& cause) { ADD_FAILURE() << "the link was reset: " << cause; }

Mesh::Tell SimulatedLink::tell(Mesh& mesh) {
    return [this, &mesh](const MeshMessage& message, FileDescriptor memfd) {
        const auto kept = std::make_shared<FileDescriptor>(std::move(memfd));
        mail_.emplace_back([&mesh, message, kept] { mesh.hear(message, *kept); });
    };
}

void SimulatedLink::follow_peer() {
    if (!started_ || up_ == peer_->started_) return;
    if (up_) {
        stop();
        start();
    } else {
        up_ = true;
        far_.attach_peer(tell(mesh()), nullptr);
        attach_mesh(tell(far_));
    }
    announce_change();
}

bool SimulatedLink::tend() {
    follow_peer();
    const uint64_t sent = frames_;
    const bool had_mail = !mail_.empty();
    for (; !mail_.empty(); mail_.pop_front()) mail_.front()();
    for (Straggler& straggler : stragglers_) peer_->arrived_.push_back(std::move(straggler.frame));
    stragglers_.clear();
    transmit();
    receive();
    const auto take = [this](Bytes packet) { deliver({packet.data(), packet.size() + crcs_size}); };
    return distributor_.take_control(take) || had_mail || frames_ != sent;
}

bool SimulatedLink::happens(double chance) {
    return chance > 0 && double(random_() >> 11) * 0x1p-53 < chance;
}

void SimulatedLink::transmit() {
    for (Inbox& inbox : collector_.inboxes())
        while (inbox.poll() || !inbox.is_drained())
            inbox.drain([this](Bytes packet) {
                return transmit(Bytes{packet.data(), packet.size() + crcs_size}), Verdict::more;
            });
}

void SimulatedLink::transmit(Bytes sent) {
    constexpr uint64_t most_overtakers = 8;
    ++frames_;
    if (filter && !filter(parse_packet(sent.first(sent.size() - crcs_size)).value())) return;
    for (int copies = happens(faults.duplication) ? 2 : 1; copies > 0; --copies) {
        if (happens(faults.loss)) continue;
        Frame frame(sent.data(), sent.data() + sent.size());
        add_crcs(frame);
        if (happens(faults.corruption)) {
            const uint64_t bit = random_() % (8 * frame.size());
            frame[bit / 8] ^= 1U << bit % 8;
        }
        if (happens(faults.reordering)) {
            stragglers_.push_back({std::move(frame), frames_ + 1 + random_() % most_overtakers});
        } else {
            peer_->arrived_.push_back(std::move(frame));
        }
    }
    for (size_t i = stragglers_.size(); i-- > 0;) {
        if (stragglers_[i].after > frames_) continue;
        peer_->arrived_.push_back(std::move(stragglers_[i].frame));
        stragglers_.erase(stragglers_.begin() + ptrdiff_t(i));
    }
}

void SimulatedLink::receive() {
    if (arrived_.empty()) return;
    for (; !arrived_.empty(); arrived_.pop_front()) {
        const Frame& frame = arrived_.front();
        if (!up_ || load<Lrh>(frame.data()).wire_size() != frame.size()) {
            count(LinkCounter::rx_drop_bad_frame);
        } else if (check_crcs(frame) != CrcCheck::good) {
            inspector().reject(frame);
        } else if (!distributor_.place(packet_in(frame))) {
            break;
        }
    }
    distributor_.flush();
}

void SimulatedLink::inject(Bytes packet) {
    Frame& frame = arrived_.emplace_back(packet.begin(), packet.end());
    frame.resize(frame.size() + crcs_size);
    add_crcs(frame);
}

Simulator::Simulator(uint64_t seed)
    : a{loop, "simulated:a", std::make_unique<SimulatedLink>(loop, 2 * seed), Guid{0x0200'0000'0000'000a}},
      b{loop, "simulated:b", std::make_unique<SimulatedLink>(loop, 2 * seed + 1),
        Guid{0x0200'0000'0000'000b}},
      link_a{static_cast<SimulatedLink&>(a.link())},
      link_b{static_cast<SimulatedLink&>(b.link())} {
    link_a.plug_into(link_b);
    enabled_a = a.enable();
    enabled_b = b.enable();
    const auto are_active = [this] {
        return a.attributes().state == IBV_PORT_ACTIVE && b.attributes().state == IBV_PORT_ACTIVE;
    };
    EXPECT_TRUE(loop.run_until(are_active, 10s)) << a.why_down();
}

// Filters may refer to things that have gone.
Simulator::~Simulator() { link_a.filter = link_b.filter = nullptr; }

}  // namespace ipath::test
