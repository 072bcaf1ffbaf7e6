#pragma once

#include <map>

#include "ipath/ipath_pmd/port/port.hpp"

namespace ipath {

// Single-MAD requests of one class, repeated until they are answered. Every request has a transaction ID of
// its own, which its repeats share, so a slow answer still counts and a late one never matches a newer
// request.
class MadRequester : Pinned {
public:
    // The wait doubles after each try, up to the longest.
    struct Retries {
        Duration first_wait;
        Duration longest_wait;
        unsigned tries;
    };
    // Null if there was no answer. It may end the request's subscription, or destroy the requester.
    using Answer = std::function<void(const Mad*)>;
    // Whether a response settles the request. One that does not is taken for silence.
    using Settles = bool (*)(const MadHeader&);

    // `owner` is a Port or a ManagedNode.
    template <class Owner>
    MadRequester(Owner& owner, uint8_t management_class, uint8_t class_version, Retries retries,
                 Settles settles = is_not_busy)
        : MadRequester{owner.loop(), retries, settles} {
        agent_ = owner.open_agent({.management_class = management_class,
                                   .class_version = class_version,
                                   .received = [this](const Mad& mad, const MadAddress&) { hear(mad); }});
    }

    // The result must not outlive the requester. `answer` is called once, and never from inside this call.
    Subscription ask(const Mad& mad, const MadAddress& to, Answer answer);
    // Sends once, for a caller that cannot wait.
    void tell(Mad mad, const MadAddress& to);

    [[nodiscard]] uint64_t repeats() const { return repeats_; }

private:
    struct Request;

    MadRequester(ControlLoop& loop, Retries retries, Settles settles);
    static bool is_not_busy(const MadHeader& header) { return (header.outcome() & UMAD_STATUS_BUSY) == 0; }
    void try_again(Request& request);
    void hear(const Mad& mad);
    void finish(Request& request, const Mad* response);

    ControlLoop& loop_;
    Retries retries_;
    Settles settles_;
    uint32_t last_id_;
    uint64_t repeats_ = 0;
    std::map<uint32_t, std::shared_ptr<Request>> requests_;
    std::unique_ptr<MadAgent> agent_;
};

}  // namespace ipath
