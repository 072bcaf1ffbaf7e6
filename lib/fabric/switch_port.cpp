#include "ipath/fabric/switch_port.hpp"

namespace ipath {

SwitchPort::SwitchPort(Link& link, Gate& gate)
    : collector_{link.mesh(), gate}, distributor_{link.mesh(), gate} {}

bool SwitchPort::has_waiting() const {
    return std::ranges::any_of(queues_, [](const Queue& queue) { return !queue.packets.empty(); });
}

size_t SwitchPort::send_waiting(Instant now, Duration lifetime) {
    size_t count = 0;
    for (Queue& queue : queues_)
        queue.packets.drain([&](Bytes packet) {
            const bool expired = queue.blocked_since && now - *queue.blocked_since >= lifetime;
            if (!distributor_.place(packet,
                                    expired ? Distributor::WhenFull::give_up : Distributor::WhenFull::wait)) {
                queue.blocked_since = queue.blocked_since.value_or(now);
                return Verdict::later;
            }
            queue.blocked_since.reset();
            return ++count, Verdict::more;
        });
    return count;
}

size_t SwitchPort::discard_waiting() {
    size_t count = 0;
    for (Queue& queue : queues_) {
        count += queue.packets.discard();
        queue.blocked_since.reset();
    }
    return count;
}

}  // namespace ipath
