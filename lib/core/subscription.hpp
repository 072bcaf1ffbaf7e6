#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace ipath {

// Keeps something going (a callback, a query, a membership) until it is destroyed or reset.
class [[nodiscard]] Subscription {
public:
    Subscription() = default;
    explicit Subscription(std::function<void()> cancel) : cancel_{std::move(cancel)} {}
    Subscription(Subscription&& other) noexcept : cancel_{std::exchange(other.cancel_, nullptr)} {}
    Subscription& operator=(Subscription&& other) noexcept {
        const Subscription old{std::exchange(cancel_, std::exchange(other.cancel_, nullptr))};
        return *this;
    }
    ~Subscription() { reset(); }

    void reset() {
        if (const auto cancel = std::exchange(cancel_, nullptr)) cancel();
    }
    explicit operator bool() const { return cancel_ != nullptr; }

private:
    std::function<void()> cancel_;
};

// Calls its subscribers in order. A subscriber may subscribe or cancel, or destroy the signal, from its call.
template <class... Args>
class Signal {
public:
    Subscription subscribe(std::function<void(Args...)> callback) {
        std::erase_if(slots_, [](const auto& slot) { return !slot->live; });
        auto slot = slots_.emplace_back(std::make_shared<Slot>(Slot{std::move(callback)}));
        return Subscription{[slot] { slot->live = false; }};
    }

    void emit(Args... arguments) const {
        for (const auto slots = slots_; const auto& slot : slots)
            if (slot->live) slot->callback(arguments...);
    }

private:
    struct Slot {
        std::function<void(Args...)> callback;
        bool live = true;
    };
    std::vector<std::shared_ptr<Slot>> slots_;
};

}  // namespace ipath
