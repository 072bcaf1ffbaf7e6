#pragma once

#include <deque>
#include <random>

#include "ipath/fabric/subnet_manager.hpp"
#include "ipath/ipath_pmd/link/distributor.hpp"
#include "ipath/ipath_pmd/port/soft_port.hpp"

namespace ipath::test {

// The chance of each, for every frame.
struct Faults {
    double loss = 0;
    double duplication = 0;
    double reordering = 0;
    double corruption = 0;

    static Faults all(double chance) { return {chance, chance, chance, chance}; }
};

// One end of a cable that misbehaves, on the data path and the control path alike. CRCs are on. With a loop
// in simulated time and one thread, a run depends on nothing but the seed.
class SimulatedLink final : public Link, private Pump {
public:
    SimulatedLink(ControlLoop& loop, uint64_t seed);
    void plug_into(SimulatedLink& other);

    // These two apply to what this end sends. The filter sees each packet first, and drops it with false.
    Faults faults;
    std::function<bool(const PacketView&)> filter;

    // Has this end receive a packet (LRH through padding), which is given good CRCs.
    void inject(Bytes packet);
    // How many frames this end has sent.
    [[nodiscard]] uint64_t frames() const { return frames_; }

    void start() override;
    void stop() override;
    [[nodiscard]] bool is_up() const override { return up_; }
    [[nodiscard]] std::string why_down() const override { return "the other end is not enabled"; }

private:
    using Frame = std::vector<uint8_t>;
    struct Straggler {
        Frame frame;
        uint64_t after;  // The count of frames_ that releases it.
    };

    void receive() override;
    void transmit() override;
    void transmit(Bytes sent) override;
    void reset(const std::string& cause) override;

    bool happens(double chance);
    void follow_peer();
    bool tend();
    Mesh::Tell tell(Mesh& mesh);

    SimulatedLink* peer_ = nullptr;
    bool started_ = false;
    bool up_ = false;
    std::mt19937_64 random_;
    uint64_t frames_ = 0;
    std::deque<Frame> arrived_;
    std::vector<Straggler> stragglers_;
    std::deque<std::function<void()>> mail_;
    Gate gate_;
    Mesh far_;
    Collector collector_;
    Distributor distributor_;
    Subscription tender_;
};

// Two Active ports on a simulated cable. `a` has the subnet manager.
struct Simulator {
    explicit Simulator(uint64_t seed = 1);
    ~Simulator();

    void set_faults(const Faults& faults) { link_a.faults = link_b.faults = faults; }

    ControlLoop loop{ControlLoop::Time::simulated};
    SoftPort a;
    SoftPort b;
    SimulatedLink& link_a;
    SimulatedLink& link_b;
    SubnetManager manager{a};
    Subscription enabled_a;
    Subscription enabled_b;
};

}  // namespace ipath::test
