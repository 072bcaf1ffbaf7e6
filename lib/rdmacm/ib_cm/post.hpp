#pragma once

#include <map>
#include <random>

#include "ipath/rdmacm/ib_cm/codec.hpp"

namespace rdmacm::ib_cm {

IPATH_COUNTER_NAMES(Trouble, retransmissions, timeouts, duplicates, stale_connections, requests_refused,
                    unknown_connection, unexpected_message, unsupported_message)

// What connections and look-ups share: the port's agent, its listeners and the counters.
struct Post {
    // How a MAD takes this path. Throws SetupError if the port is not in its partition.
    [[nodiscard]] ipath::MadAddress address_of(const Path& path) const;
    // Whether a request for this partition arrived in it, which is what shows that its sender is a member.
    [[nodiscard]] bool arrived_in(ipath::Pkey partition, const ipath::MadAddress& from) const;

    // From a random start, so that a restarted program does not repeat its predecessor's, and then in order,
    // which keeps the part of a large table that is in use in the cache.
    template <class Table>
    CommId new_id(const Table& in_use) {
        for (;;)
            if (const auto id = CommId(next_id++); id != CommId::none && !in_use.contains(id)) return id;
    }

    std::shared_ptr<ipath::Port> port;
    std::unique_ptr<ipath::MadAgent> agent;
    std::map<uint64_t, IbCm::Listener> listeners;
    ipath::Counters<Trouble> trouble;
    std::mt19937 random{std::random_device{}()};
    uint32_t next_id = random();
    // Held around every callback, which may drop the last other reference to the CM.
    std::weak_ptr<void> owner;
};

// Sends one message, and again until it is answered or its retries run out.
class Repeater {
public:
    Repeater(Post& post, const ipath::MadAddress& to, std::function<void()> expired);

    void send_once(const Mad& mad) const { post_.agent->send(mad, to_); }
    // Sends it and keeps it for repeat(), with no timer.
    void send_and_keep(const Mad& mad);
    void send_until_answered(const Mad& mad, Patience patience, uint8_t packet_lifetime);
    void repeat() const { send_once(kept_); }
    // After an MRA: the next repeat comes this much later.
    void postpone(uint8_t service_timeout);
    // Expires after `delay`, and sends nothing meanwhile.
    void wait(ipath::Duration delay);
    void stop() { timer_.cancel(); }

    [[nodiscard]] uint16_t kept_attribute() const { return kept_.header.attribute.get(); }
    [[nodiscard]] uint16_t pkey_index() const { return to_.pkey_index; }

private:
    void on_timer();

    Post& post_;
    ipath::MadAddress to_;
    Mad kept_{};
    ipath::Duration interval_{};
    uint8_t retries_left_ = 0;
    std::function<void()> expired_;
    ipath::Timer timer_;
};

}  // namespace rdmacm::ib_cm
