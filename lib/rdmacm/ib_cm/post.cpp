#include "ipath/rdmacm/ib_cm/post.hpp"

#include "ipath/core/error.hpp"

namespace rdmacm::ib_cm {
namespace {

// A peer chooses these times, and must not be able to hold our state for hours.
constexpr uint8_t longest_response = 21;  // 8.6 s
constexpr uint8_t longest_service = 25;   // 137 s

}  // namespace

ipath::MadAddress Post::address_of(const Path& path) const {
    const auto index = port->attributes().index_of(path.pkey);
    if (!index)
        throw ipath::SetupError{port->name() + " is not in partition " + to_string(path.pkey),
                                "add it in the subnet manager", ENETUNREACH};
    return {
        .lid = path.address.dlid, .sl = path.address.sl, .pkey_index = *index, .global = path.address.global};
}

bool Post::arrived_in(ipath::Pkey partition, const ipath::MadAddress& from) const {
    const auto& pkeys = port->attributes().pkeys;
    return from.pkey_index < pkeys.size() && same_partition(pkeys[from.pkey_index], partition);
}

Repeater::Repeater(Post& post, const ipath::MadAddress& to, std::function<void()> expired)
    : post_{post}, to_{to}, expired_{std::move(expired)}, timer_{post.port->loop(), [this] { on_timer(); }} {}

void Repeater::send_and_keep(const Mad& mad) {
    stop();
    kept_ = mad;
    repeat();
}

void Repeater::send_until_answered(const Mad& mad, Patience patience, uint8_t packet_lifetime) {
    send_and_keep(mad);
    interval_ = duration_of(std::min(patience.response_timeout, longest_response)) +
                2 * duration_of(std::min(packet_lifetime, longest_response));
    retries_left_ = patience.retries;
    timer_.start(interval_);
}

void Repeater::postpone(uint8_t service_timeout) {
    timer_.start(interval_ + duration_of(std::min(service_timeout, longest_service)));
}

void Repeater::wait(ipath::Duration delay) {
    retries_left_ = 0;
    timer_.start(std::min(delay, duration_of(longest_response)));
}

void Repeater::on_timer() {
    if (retries_left_ == 0) {
        const auto owner = post_.owner.lock();
        return std::function{expired_}();  // A copy, as it may destroy us.
    }
    --retries_left_;
    post_.trouble.add(Trouble::retransmissions);
    repeat();
    timer_.start(interval_);
}

}  // namespace rdmacm::ib_cm
