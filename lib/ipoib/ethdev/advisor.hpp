#pragma once

#include <set>

#include "ipath/core/control_loop.hpp"
#include "ipath/core/counters.hpp"

namespace ipoib::ethdev {

// Logs the cause and the remedy, once each, of the drops that usually mean a port is set up wrongly. Without
// it such a port is up and silent. It belongs to the control lcore.
class Advisor : ipath::Pinned {
public:
    using Report = std::function<void(ipath::Tally&)>;
    Advisor(ipath::ControlLoop& loop, std::string name, Report report);

private:
    void look();

    const std::string name_;
    const Report report_;
    std::set<std::string_view> explained_;
    ipath::Timer timer_;
};

}  // namespace ipoib::ethdev
