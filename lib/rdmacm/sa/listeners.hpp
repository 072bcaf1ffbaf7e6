#pragma once

#include <map>

#include "ipath/rdmacm/sa_client.hpp"

namespace rdmacm::sa {

// The users of one query or membership. It holds a result for them, and tells each of it once, in a later
// turn. A user may end its own subscription or any other, or the whole client, from its call.
template <class T>
class Listeners : ipath::Pinned {
public:
    using Result = tl::expected<T, SaError>;

    // `deserted` is called when the last one leaves, and may destroy this.
    Listeners(ipath::ControlLoop& loop, std::function<void()> deserted)
        : deserted_{std::move(deserted)}, teller_{loop, [this] { tell(); }} {}

    // A newcomer is told of the result that stands, if one does.
    ipath::Subscription add(SaClient::Answer<T> answer) {
        const uint64_t number = ++last_number_;
        listeners_->emplace(number, Listener{std::move(answer)});
        if (result_) teller_.start();
        return ipath::Subscription{[this, number, weak = std::weak_ptr{listeners_}] {
            if (weak.expired() || listeners_->erase(number) == 0) return;
            if (listeners_->empty()) std::function{deserted_}();
        }};
    }

    void announce(Result result) {
        result_ = std::move(result);
        for (auto& [number, listener] : *listeners_) listener.is_told = false;
        teller_.start();
    }

    // Newcomers wait for the next result.
    void withdraw() {
        result_.reset();
        teller_.cancel();
    }

    [[nodiscard]] bool empty() const { return listeners_->empty(); }
    [[nodiscard]] const std::optional<Result>& result() const { return result_; }

private:
    struct Listener {
        SaClient::Answer<T> answer;
        bool is_told = false;
    };

    void tell() {
        const std::weak_ptr alive = listeners_;
        const uint64_t last = last_number_;
        for (uint64_t number = 0; !alive.expired() && result_;) {
            const auto next = listeners_->upper_bound(number);
            if (next == listeners_->end() || next->first > last) return;
            number = next->first;
            if (!std::exchange(next->second.is_told, true))
                std::function{next->second.answer}(Result{*result_});
        }
    }

    std::function<void()> deserted_;
    std::shared_ptr<std::map<uint64_t, Listener>> listeners_ =
        std::make_shared<std::map<uint64_t, Listener>>();
    uint64_t last_number_ = 0;
    std::optional<Result> result_;
    ipath::Timer teller_;
};

}  // namespace rdmacm::sa
