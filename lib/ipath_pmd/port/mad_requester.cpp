#include "ipath/ipath_pmd/port/mad_requester.hpp"

#include <random>

namespace ipath {

struct MadRequester::Request {
    Request(MadRequester& owner, const Mad& request, const MadAddress& destination, Answer callback)
        : mad{request},
          to{destination},
          answer{std::move(callback)},
          wait{owner.retries_.first_wait},
          timer{owner.loop_, [this, &owner] { owner.try_again(*this); }} {}

    Mad mad;
    MadAddress to;
    Answer answer;
    Duration wait;
    unsigned tries = 0;
    Timer timer;
};

// IDs start at random, so that answers meant for an earlier process on this port match nothing.
MadRequester::MadRequester(ControlLoop& loop, Retries retries, Settles settles)
    : loop_{loop}, retries_{retries}, settles_{settles}, last_id_{std::random_device{}()} {}

Subscription MadRequester::ask(const Mad& mad, const MadAddress& to, Answer answer) {
    const uint32_t id = ++last_id_;
    Request& request = *(requests_[id] = std::make_shared<Request>(*this, mad, to, std::move(answer)));
    request.mad.header.transaction = id;
    try_again(request);
    return Subscription{[this, id] { requests_.erase(id); }};
}

void MadRequester::tell(Mad mad, const MadAddress& to) {
    mad.header.transaction = ++last_id_;
    agent_->send(mad, to);
}

void MadRequester::try_again(Request& request) {
    if (request.tries == retries_.tries) return finish(request, nullptr);
    if (request.tries++ > 0) ++repeats_;
    request.timer.start(request.wait);
    request.wait = std::min(2 * request.wait, retries_.longest_wait);
    agent_->send(request.mad, request.to);
}

void MadRequester::hear(const Mad& mad) {
    const auto found = requests_.find(uint32_t(mad.header.transaction.get()));
    if (found == requests_.end()) return;
    const MadHeader& asked = found->second->mad.header;
    if (mad.header.management_class == asked.management_class && mad.header.attribute == asked.attribute &&
        settles_(mad.header))
        finish(*found->second, &mad);
}

void MadRequester::finish(Request& request, const Mad* response) {
    const Answer answer = std::move(request.answer);
    requests_.erase(uint32_t(request.mad.header.transaction.get()));
    answer(response);
}

}  // namespace ipath
