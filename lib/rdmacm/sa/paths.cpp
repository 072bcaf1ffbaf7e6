#include "ipath/rdmacm/sa/paths.hpp"

#include "ipath/rdmacm/rate.hpp"
#include "ipath/rdmacm/sa/listeners.hpp"

namespace rdmacm::sa {
namespace {

using namespace ipath;  // NOLINT(google-build-using-namespace)

Mad path_request(const PathQuery& query) {
    uint64_t components = PathRecord::has_dgid | PathRecord::has_sgid | PathRecord::has_reversible |
                          PathRecord::has_path_count | PathRecord::has_pkey | PathRecord::has_traffic_class;
    if (query.service_id != 0) components |= PathRecord::has_service_id;
    if (query.qos_class != 0) components |= PathRecord::has_qos_class;
    return make_sa_request(UMAD_METHOD_GET, components,
                           PathRecord{.service_id = query.service_id,
                                      .dgid = query.dgid,
                                      .sgid = query.sgid,
                                      .traffic_class = query.traffic_class,
                                      .reversible_path_count = PathRecord::reversible_bit | 1,
                                      .pkey = query.pkey,
                                      .qos_class_sl = uint16_t(query.qos_class << 4)});
}

}  // namespace

tl::expected<Path, SaError> to_path(const PathRecord& record, uint8_t lmc) {
    const Lid dlid = record.dlid.get();
    if (dlid == Lid::none || dlid >= Lid::first_multicast || !is_mtu(record.mtu.value()))
        return tl::unexpected{SaError{SaError::Kind::refused}};
    Path path{.address = {.dlid = dlid,
                          .sl = record.sl(),
                          .source_path_bits = uint8_t(raw(record.slid.get()) & ((1U << lmc) - 1)),
                          .rate = rate_of(record.rate.value())},
              .sgid = record.sgid,
              .dgid = record.dgid,
              .slid = record.slid.get(),
              .pkey = record.pkey.get(),
              .mtu = ibv_mtu(record.mtu.value()),
              .packet_lifetime = record.packet_lifetime.value()};
    if (record.hop_limit > 0)
        path.address.global = {record.sgid, record.dgid, record.flow_label(), record.traffic_class,
                               record.hop_limit};
    return path;
}

// Its listeners keep it until they have been told; `pending_` has it only until it is settled.
struct Paths::Pending {
    Pending(ControlLoop& loop, std::function<void()> deserted) : listeners{loop, std::move(deserted)} {}

    Listeners<Path> listeners;
    Subscription transaction;
};

Paths::Paths(Port& port) : port_{port}, transactions_{port, max_in_flight} {}

Paths::~Paths() {
    for (const auto& [query, pending] : pending_) pending->transaction.reset();
}

Subscription Paths::find(const PathQuery& query, SaClient::Answer<Path> answer) {
    const auto fail = [&](SaError::Kind kind) {
        return answer_soon(tl::unexpected{SaError{kind}}, std::move(answer));
    };
    if (port_.attributes().state != IBV_PORT_ACTIVE) return fail(SaError::Kind::port_down);
    if (const auto cached = cache_.find(query); cached != cache_.end()) {
        ++cache_hits_;
        return answer_soon(cached->second.path, std::move(answer));
    }
    if (pending_.size() >= max_pending && !pending_.contains(query)) {
        ++overloads_;
        return fail(SaError::Kind::overloaded);
    }

    std::shared_ptr<Pending>& pending = pending_[query];
    if (!pending) {
        pending = std::make_shared<Pending>(port_.loop(), [] {});
        ask(query, *pending);
    }
    auto listener = std::make_shared<Subscription>(pending->listeners.add(std::move(answer)));
    return Subscription{[this, query, pending, listener] {
        listener->reset();
        // With no transaction it has been settled, or the client has gone.
        if (pending->transaction && pending->listeners.empty()) pending_.erase(query);
    }};
}

Subscription Paths::answer_soon(const tl::expected<Path, SaError>& result, SaClient::Answer<Path> answer) {
    const auto timer =
        std::make_shared<Timer>(port_.loop(), [result, answer = std::move(answer)] { answer(result); });
    timer->start();
    return Subscription{[timer] { timer->cancel(); }};
}

void Paths::ask(const PathQuery& query, Pending& pending) {
    pending.transaction = transactions_.submit(path_request(query), [this, query](const auto& response) {
        settle(query, response.and_then([this](const SaMad& mad) {
            return to_path(mad.get<PathRecord>(), port_.attributes().lmc);
        }));
    });
}

void Paths::settle(PathQuery query, const tl::expected<Path, SaError>& result) {
    const auto pending = std::move(pending_.extract(query).mapped());
    pending->transaction.reset();
    pending->listeners.announce(result);
    if (!result) return;
    if (cache_.size() >= max_cached) forget(ages_.front());
    cache_.emplace(query, Cached{*result, ages_.insert(ages_.end(), query)});
}

void Paths::forget(const PathQuery& query) {
    if (const auto cached = cache_.extract(query)) ages_.erase(cached.mapped().age);
}

void Paths::start_afresh() {
    cache_.clear();
    ages_.clear();
    if (port_.attributes().state == IBV_PORT_ACTIVE) {
        for (const auto& [query, pending] : pending_) ask(query, *pending);
        return;
    }
    while (!pending_.empty())
        settle(pending_.begin()->first, tl::unexpected{SaError{SaError::Kind::port_down}});
}

void Paths::report(Tally& tally) const {
    transactions_.report(tally);
    tally["sa_path_cache_hits"] += cache_hits_;
    tally["sa_overloads"] += overloads_;
}

}  // namespace rdmacm::sa
