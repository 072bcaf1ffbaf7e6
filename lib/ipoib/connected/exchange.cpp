#include "ipath/ipoib/connected/exchange.hpp"

namespace ipoib::connected {
namespace {

// Half a second in all. Seven retries would mean for ever, and a stopped application of ours would then fill
// the one send queue that a Linux host has for all its peers.
constexpr uint8_t rnr_retries = 6;
constexpr uint8_t rnr_wait_82ms = 26;

}  // namespace

rdmacm::Offer Exchange::offer(Qpn qpn, Psn starting_psn) const {
    return {.qpn = qpn,
            .starting_psn = starting_psn,
            .rnr_retries = rnr_retries,
            .ack_delay = ack_patience,
            .srq = true,
            .private_data = bytes_of(greeting)};
}

End::~End() {
    qp_events.reset();
    loop.retire(std::move(qp));
}

void End::enter(ibv_qp_state state) const {
    auto [attributes, mask] = cm->transition_to(state);
    attributes.qp_access_flags = 0;
    attributes.min_rnr_timer = rnr_wait_82ms;
    attributes.timeout = ack_patience;
    qp->modify(attributes, mask);
}

}  // namespace ipoib::connected
