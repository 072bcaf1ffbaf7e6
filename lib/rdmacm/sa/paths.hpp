#pragma once

#include <list>

#include "ipath/rdmacm/sa/transactions.hpp"

namespace rdmacm::sa {

// Path queries and their cache.
class Paths : ipath::Pinned {
public:
    static constexpr size_t max_in_flight = 32;
    static constexpr size_t max_pending = 4096;
    static constexpr size_t max_cached = 4096;

    explicit Paths(ipath::Port& port);
    ~Paths();

    ipath::Subscription find(const PathQuery& query, SaClient::Answer<Path> answer);
    void forget(const PathQuery& query);
    // After a port event: empties the cache, and asks again, or fails, whatever is pending.
    void start_afresh();

    void report(ipath::Tally& tally) const;

private:
    struct Pending;
    using Ages = std::list<PathQuery>;
    struct Cached {
        Path path;
        Ages::iterator age;
    };

    ipath::Subscription answer_soon(const tl::expected<Path, SaError>& result, SaClient::Answer<Path> answer);
    void ask(const PathQuery& query, Pending& pending);
    void settle(PathQuery query, const tl::expected<Path, SaError>& result);

    ipath::Port& port_;
    Transactions transactions_;
    std::map<PathQuery, std::shared_ptr<Pending>> pending_;
    std::map<PathQuery, Cached> cache_;
    Ages ages_;  // Oldest first.
    uint64_t cache_hits_ = 0;
    uint64_t overloads_ = 0;
};

// What a PathRecord says. A record with no unicast DLID or no MTU is a refusal with no status.
tl::expected<Path, SaError> to_path(const ipath::PathRecord& record, uint8_t lmc);

}  // namespace rdmacm::sa
