#pragma once

#include <map>

#include <infiniband/umad.h>

#include "ipath/ipath_pmd/port/port.hpp"

#include "rmpp.hpp"

namespace ipath::run {

// A program's agent, with what Linux's MAD layer adds to a port's: timeouts, retries and RMPP.
class UserAgent : Pinned {
public:
    using Deliver = std::function<void(const ib_user_mad& envelope, Bytes message)>;

    // Throws SetupError if another agent serves one of its methods.
    UserAgent(Port& port, const umad_reg_attr& registration, Deliver deliver);

    void send(const ib_user_mad& envelope, Bytes message);

private:
    // Transactions that we began are known by the part of their ID that is ours, and others' also by their
    // sender. The flag says which.
    using Key = std::tuple<bool, uint64_t, Lid>;

    struct Outgoing {
        Outgoing(ControlLoop& loop, std::function<void()> expired) : timer{loop, std::move(expired)} {}

        std::vector<uint8_t> envelope;
        Mad mad{};
        MadAddress to;
        std::optional<RmppSender> rmpp;
        bool awaits_response = false;
        Duration timeout{};
        uint32_t retries_left = 0;
        Timer timer;
    };
    struct Incoming {
        Incoming(ControlLoop& loop, std::function<void()> expired) : timer{loop, std::move(expired)} {}

        RmppReceiver rmpp;
        Timer timer;
    };

    static Key key_of(const Mad& mad, bool ours, Lid peer);
    void transmit(Outgoing& outgoing);
    void on_timeout(const Key& key);
    void receive(const Mad& mad, const MadAddress& from);
    void receive_segment(const Key& key, const Mad& mad, const MadAddress& from);
    void complete(const Key& key, Bytes message, const MadAddress& from);

    Port& port_;
    bool does_rmpp_;
    Deliver deliver_;
    std::map<Key, Outgoing> outgoing_;
    std::map<Key, Incoming> incoming_;
    std::unique_ptr<MadAgent> agent_;
};

}  // namespace ipath::run
