#include "ipath/ipath_pmd/link/link.hpp"

#include <algorithm>

namespace ipath {

Link::Link(ControlLoop& loop) : mesh_{loop, [this](const std::string& cause) { reset(cause); }} {}

void Link::send(Bytes packet) {
    if (!is_up()) return count(LinkCounter::tx_drop_link_down);
    std::vector<uint8_t> frame(packet.size() + crcs_size);
    std::ranges::copy(packet, frame.begin());
    inspector_.outgoing(frame);
    transmit(frame);
}

void Link::deliver(Bytes frame) {
    if (frame.size() < min_packet_size + crcs_size || frame.size() > max_packet_size)
        return count(LinkCounter::rx_drop_bad_frame);
    if (!inspector_.is_intact(frame)) return inspector_.reject(frame);
    inspector_.accept(frame);
    events_.received(frame.first(frame.size() - crcs_size));
}

void Link::report(Tally& tally) const {
    counters_.report(tally);
    inspector_.report(tally);
    mesh_.report(tally);
}

}  // namespace ipath
