#pragma once

#include <list>

#include <infiniband/umad_types.h>

#include "ipath/ipath_pmd/port/connected_channel.hpp"

namespace ipath::test {

// A real port, whose CM messages meet a fate on their way out: one delay for each copy that gets through.
class FatefulPort final : public Port {
public:
    using Fate = std::function<std::vector<Duration>(Mad&)>;

    FatefulPort(std::shared_ptr<Port> real, Fate& fate)
        : Port{real->loop(), real->name()},
          real_{std::move(real)},
          fate_{fate},
          events_{real_->on_event([this](PortEvent event) { raise(event); })} {}

    [[nodiscard]] const PortAttributes& attributes() const override { return real_->attributes(); }
    [[nodiscard]] std::string why_down() const override { return real_->why_down(); }
    void report(Tally& tally) const override { real_->report(tally); }
    Subscription enable() override { return real_->enable(); }
    std::unique_ptr<DatagramChannel> open_datagram(const DatagramOptions& options) override {
        return real_->open_datagram(options);
    }
    std::unique_ptr<ConnectedChannel> open_connected(const ConnectedOptions& options) override {
        return real_->open_connected(options);
    }
    std::unique_ptr<MadAgent> open_agent(MadAgent::Options options) override {
        if (options.management_class != UMAD_CLASS_CM) return real_->open_agent(std::move(options));
        return std::make_unique<Agent>(*this, real_->open_agent(std::move(options)));
    }

private:
    struct Agent final : MadAgent {
        Agent(FatefulPort& port, std::unique_ptr<MadAgent> real) : port{port}, real{std::move(real)} {}
        void send(const Mad& original, const MadAddress& to) override {
            Mad mad = original;
            on_the_way.remove_if([](const Timer& timer) { return !timer.pending(); });
            for (const Duration delay : port.fate_(mad))
                on_the_way.emplace_back(port.loop(), [this, mad, to] { real->send(mad, to); }).start(delay);
        }
        FatefulPort& port;
        std::unique_ptr<MadAgent> real;
        std::list<Timer> on_the_way;
    };

    std::shared_ptr<Port> real_;
    Fate& fate_;
    Subscription events_;
};

}  // namespace ipath::test
