#include "ipath/ipath_pmd/port/performance_agent.hpp"

#include <limits>

namespace ipath {
namespace {

// Gives a counter's value from its bit in CounterSelect and its total.
using Read = std::function<uint64_t(unsigned bit, uint64_t total)>;

template <class Counter>
Counter saturated(uint64_t value) {
    return Counter(std::min<uint64_t>(value, std::numeric_limits<Counter>::max()));
}

void fill(PortCounters& counters, const PortTotals& totals, const NodePort& port, const Read& read) {
    counters.link_downs = saturated<uint8_t>(read(2, port.link_downs));
    counters.receive_errors = saturated<uint16_t>(read(3, totals.receive_errors));
    counters.relay_errors = saturated<uint16_t>(read(5, totals.relay_errors));
    counters.transmit_discards = saturated<uint16_t>(read(6, totals.transmit_discards));
    counters.transmit_constraint_errors = saturated<uint8_t>(read(7, totals.transmit_constraint_errors));
    counters.receive_constraint_errors = saturated<uint8_t>(read(8, totals.receive_constraint_errors));
    counters.transmit_words = saturated<uint32_t>(read(12, totals.transmit_bytes / 4));
    counters.receive_words = saturated<uint32_t>(read(13, totals.receive_bytes / 4));
    counters.transmit_packets = saturated<uint32_t>(read(14, totals.transmit_packets));
    counters.receive_packets = saturated<uint32_t>(read(15, totals.receive_packets));
}

void fill(PortCountersExtended& counters, const PortTotals& totals, const NodePort& /*port*/,
          const Read& read) {
    counters.transmit_words = read(0, totals.transmit_bytes / 4);
    counters.receive_words = read(1, totals.receive_bytes / 4);
    counters.transmit_packets = read(2, totals.transmit_packets);
    counters.receive_packets = read(3, totals.receive_packets);
}

}  // namespace

template <class Attribute>
uint16_t PerformanceAgent::serve_counters(PmaMad& mad) {
    const auto asked = load<Attribute>(mad.data.data());
    const auto port = ports_.port_named(asked.port, ports_.end_port());
    if (!port) return UMAD_STATUS_INVALID_ATTR_VALUE;

    Marks& marks = marks_[{Attribute::id, *port}];
    const unsigned resets = mad.header.method == UMAD_METHOD_SET ? asked.selected.get() : 0;
    Attribute counters{.port = asked.port, .selected = asked.selected};
    fill(counters, hardware_.totals(*port), ports_.port(*port), [&](unsigned bit, uint64_t total) {
        if ((resets >> bit & 1) != 0 || total < marks[bit]) marks[bit] = total;
        return total - marks[bit];
    });
    mad.data = {};
    store(mad.data.data(), counters);
    return UMAD_STATUS_SUCCESS;
}

Mad PerformanceAgent::serve(const Mad& request) {
    if (request.header.class_version != PmaMad::class_version)
        return response_to(request, UMAD_STATUS_BAD_VERSION);
    Mad mad = request;
    auto& pma = mad.as<PmaMad>();
    uint16_t status = UMAD_STATUS_SUCCESS;
    switch (mad.header.attribute.get()) {
    case ClassPortInfo::id:
        store(pma.data.data(), ClassPortInfo{UMAD_BASE_VERSION, PmaMad::class_version,
                                             PmaMad::extended_width_capability, response_time_value});
        break;
    case PortCounters::id:
        status = serve_counters<PortCounters>(pma);
        break;
    case PortCountersExtended::id:
        status = serve_counters<PortCountersExtended>(pma);
        break;
    default:
        status = UMAD_STATUS_ATTR_NOT_SUPPORTED;
    }
    return response_to(mad, status);
}

}  // namespace ipath
