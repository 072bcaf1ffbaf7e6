#include "ipath/rdmacm/sa/transactions.hpp"

namespace rdmacm::sa {
namespace {

using namespace ipath;  // NOLINT(google-build-using-namespace)

constexpr MadRequester::Retries retries{.first_wait = 250ms, .longest_wait = 2s, .tries = 6};

// Every SA has the attributes that we ask for. "Unsupported" comes from a port whose subnet manager has
// stopped, so it is no more an answer than "busy" is.
bool is_from_a_working_sa(const MadHeader& header) {
    const uint16_t invalid_field = header.outcome() & UMAD_STATUS_INVALID_FIELD_MASK;
    return (header.outcome() & UMAD_STATUS_BUSY) == 0 && invalid_field != UMAD_STATUS_ATTR_NOT_SUPPORTED &&
           invalid_field != UMAD_STATUS_METHOD_NOT_SUPPORTED;
}

}  // namespace

Transactions::Transactions(Port& port, size_t window)
    : port_{port},
      window_{window},
      requester_{port, UMAD_CLASS_SUBN_ADM, UMAD_SA_CLASS_VERSION, retries, is_from_a_working_sa},
      filler_{port.loop(), [this] { fill_window(); }} {}

MadAddress Transactions::address() const {
    const PortAttributes& port = port_.attributes();
    return {
        .lid = port.sm_lid, .sl = port.sm_sl, .pkey_index = port.index_of(Pkey::default_full).value_or(0)};
}

Subscription Transactions::submit(const Mad& request, Answer answer) {
    const uint64_t number = ++last_number_;
    waiting_.emplace(number, Transaction{request, std::move(answer)});
    filler_.start();
    return Subscription{[this, number] { end(number); }};
}

void Transactions::tell(const Mad& request) {
    if (port_.attributes().state == IBV_PORT_ACTIVE) requester_.tell(request, address());
}

void Transactions::fill_window() {
    while (flying_.size() < window_ && !waiting_.empty()) {
        auto& [number, transaction] = *flying_.insert(waiting_.extract(waiting_.begin())).position;
        counters_.add(TransactionCounter::sa_requests);
        transaction.in_flight = requester_.ask(transaction.request, address(),
                                               std::bind_front(&Transactions::finish, this, number));
    }
}

void Transactions::end(uint64_t number) {
    waiting_.erase(number);
    if (flying_.erase(number) > 0) filler_.start();
}

void Transactions::finish(uint64_t number, const Mad* response) {
    const Answer answer = std::move(flying_.at(number).answer);
    end(number);
    if (response != nullptr && response->header.outcome() == UMAD_STATUS_SUCCESS)
        return answer(response->as<SaMad>());
    counters_.add(response == nullptr ? TransactionCounter::sa_timeouts : TransactionCounter::sa_refusals);
    answer(tl::unexpected{response == nullptr ? SaError{SaError::Kind::timeout}
                                              : SaError{SaError::Kind::refused, response->header.outcome()}});
}

void Transactions::report(Tally& tally) const {
    counters_.report(tally);
    tally["sa_retries"] += requester_.repeats();
}

}  // namespace rdmacm::sa
