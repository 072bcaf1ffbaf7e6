#pragma once

#include "ipath/ipath_pmd/port/mad_requester.hpp"
#include "ipath/ipath_pmd/wire/sa.hpp"
#include "ipath/rdmacm/sa_client.hpp"

namespace rdmacm::sa {

IPATH_COUNTER_NAMES(TransactionCounter, sa_requests, sa_timeouts, sa_refusals)

// Requests to the port's SA, of which only a window is in flight while the others wait their turn.
class Transactions : ipath::Pinned {
public:
    using Answer = SaClient::Answer<ipath::SaMad>;

    Transactions(ipath::Port& port, size_t window);

    // For an Active port. `answer` is called once, in a later turn, and may end the subscription.
    ipath::Subscription submit(const ipath::Mad& request, Answer answer);
    // Sends once and at once, if the port is Active.
    void tell(const ipath::Mad& request);

    void report(ipath::Tally& tally) const;

private:
    struct Transaction {
        ipath::Mad request;
        Answer answer;
        ipath::Subscription in_flight;
    };

    [[nodiscard]] ipath::MadAddress address() const;
    void fill_window();
    void finish(uint64_t number, const ipath::Mad* response);
    void end(uint64_t number);

    ipath::Port& port_;
    size_t window_;
    ipath::MadRequester requester_;
    std::map<uint64_t, Transaction> waiting_;  // By number, and so oldest first.
    std::map<uint64_t, Transaction> flying_;
    uint64_t last_number_ = 0;
    ipath::Counters<TransactionCounter> counters_;
    ipath::Timer filler_;
};

}  // namespace rdmacm::sa
