#pragma once

#include <gtest/gtest.h>

#include "ipath/core/temporary_folder.hpp"
#include "ipath/fabric/port_registry.hpp"
#include "ipath/ipath_pmd/port/soft_port.hpp"

namespace ipath::test {

// A folder and a loop in simulated time, for ports that a test opens itself.
struct EmptyLab {
    // An enabled port. Resetting or replacing it is, to the other end, what killing its process is.
    struct End {
        std::shared_ptr<Port> port;
        Subscription enabled;

        End() = default;
        explicit End(std::shared_ptr<Port> opened) : port{std::move(opened)}, enabled{port->enable()} {}
        End(End&&) = default;
        End& operator=(End&& other) noexcept {
            enabled = std::move(other.enabled);
            port = std::move(other.port);
            return *this;
        }
        ~End() = default;

        SoftPort& operator*() const { return static_cast<SoftPort&>(*port); }
        SoftPort* operator->() const { return &**this; }
        [[nodiscard]] Lid lid() const { return port->attributes().lid; }
        [[nodiscard]] Gid gid() const { return port->attributes().gids.front(); }
        [[nodiscard]] bool is_active() const { return port->attributes().state == IBV_PORT_ACTIVE; }
    };

    [[nodiscard]] PortOptions options(Guid guid) const { return {.target = path, .guid = guid}; }
    End open(const PortOptions& options) { return End{open_port(loop, options)}; }
    bool run_until(const std::function<bool()>& done, Duration limit = 10s) {
        return loop.run_until(done, limit);
    }

    TemporaryFolder folder;
    std::string path = folder / "lab.sock";
    ControlLoop loop{ControlLoop::Time::simulated};
};

// Two Active ports back to back. `a` has LID 1 and runs the embedded subnet manager; `b` has LID 2.
// Use it as a member, or as a base beside testing::Test.
struct Lab : EmptyLab {
    static constexpr Guid guid_a{0x0200'0000'0000'000a};
    static constexpr Guid guid_b{0x0200'0000'0000'000b};

    Lab() { EXPECT_TRUE(wait_until_active()) << a->why_down(); }
    bool wait_until_active() {
        return run_until([this] { return a.is_active() && b.is_active(); });
    }

    End a = open(options(guid_a));
    End b = open(options(guid_b));
};

// One of a port's, a channel's or a client's counters.
template <class Reporter>
uint64_t counter(const Reporter& reporter, const std::string& name) {
    Tally tally;
    reporter.report(tally);
    return tally.at(name);
}

}  // namespace ipath::test
