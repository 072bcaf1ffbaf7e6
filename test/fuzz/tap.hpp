// Real ports on cables that run through the fuzzer, which may do as it likes with the control path's packets.
// Left alone, the ends take each other into states that no mutation would find.
#pragma once

#include <deque>

#include "ipath/ipath_pmd/link/link.hpp"
#include "ipath/ipath_pmd/port/soft_port.hpp"

#include "target.hpp"

namespace ipath::fuzz {

class Tap;

// It has no rings to the other end. LocalPeer gives a port data.
class TappedLink final : public Link {
public:
    explicit TappedLink(Tap& tap);

    void hear(const Buffer& packet);
    void set_up(bool up);
    // Queues then drop data for the other end, instead of waiting for it. The loop turns every millisecond.
    void accept_data() {
        attach_mesh([](const MeshMessage&, FileDescriptor) {});
    }

    void start() override {}
    void stop() override {}
    [[nodiscard]] bool is_up() const override { return up_; }
    [[nodiscard]] std::string why_down() const override { return "it is unplugged"; }

    // The adapter on it, if that is no switch.
    const Port* adapter = nullptr;

private:
    void transmit(Bytes frame) override;
    void reset(const std::string& cause) override;

    Tap& tap_;
    size_t number_;
    bool up_ = false;
};

enum class Tamper : uint8_t {
    pass,     // As many packets as the byte says.
    drop,     // The next packet.
    patch,    // The next packet, which is then passed.
    replace,  // The next packet, but for its IDs, which are random.
    replay,   // An earlier packet, patched.
    forge,    // A link, whether to seal, and a packet.
    wait,
    replug,
    count,
};

// Its links are joined in pairs, in the order in which they are made. None of them ends before the last step.
class Tap : Pinned {
public:
    static constexpr int everything = 255;

    Tap(ControlLoop& loop, Duration budget) : loop_{loop}, budget_{budget} {}

    std::shared_ptr<SoftPort> add_adapter(Guid guid);
    void plug_in();
    void play(Step& step);
    void pass(size_t packets = everything);
    void forget() { history_.clear(); }
    // The packets that have been passed.
    [[nodiscard]] size_t passed() const { return history_.size(); }
    [[nodiscard]] const Buffer& passed(size_t index) const { return history_.at(index).bytes; }

private:
    friend class TappedLink;
    struct Packet {
        size_t to;
        Buffer bytes;
    };

    std::optional<Packet> next();
    void deliver(const Packet& packet);

    ControlLoop& loop_;
    TimeBudget budget_;
    std::vector<TappedLink*> links_;
    std::deque<Packet> on_the_way_;
    std::vector<Packet> history_;
};

inline TappedLink& link_of(const SoftPort& port) { return static_cast<TappedLink&>(port.link()); }

// Adds a step that lets the ends finish their exchanges, for a World whose first action is to play its `tap`.
inline Script& settle(Script& script) { return script(0, Tamper::pass, Tap::everything); }

// Adds the seeds for such a World: for each packet that the ends exchange
// after `story`, one that stops there and puts that packet's own bytes in its place. `sequel` adds the rest.
template <class World>
void add_replacements(std::vector<Script>& seeds, const Script& story,
                      const std::function<void(Script&)>& sequel) {
    std::vector<Step> steps = steps_of(story.bytes());
    World world{steps.front()};
    play_in(world, steps);
    const size_t first = world.tap.passed();
    world.tap.pass();
    REQUIRE(world.tap.passed() > first);
    for (size_t index = first; index < world.tap.passed(); ++index)
        sequel(settle(seeds.emplace_back(story)(0, Tamper::pass, int(index - first))(
            0, Tamper::replace, world.tap.passed(index))));
    world.finish();
}

}  // namespace ipath::fuzz
