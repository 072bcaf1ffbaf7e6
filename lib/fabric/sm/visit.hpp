#pragma once

#include <coroutine>

#include "ipath/ipath_pmd/port/mad_requester.hpp"
#include "ipath/ipath_pmd/wire/smp.hpp"

namespace ipath::sm {

// A coroutine that talks to a node by SMPs. It starts at once, and is cancelled by being destroyed.
class [[nodiscard]] Visit {
public:
    // NOLINTBEGIN(readability-identifier-naming,readability-convert-member-functions-to-static): the
    // language's.
    struct promise_type {
        Visit get_return_object() { return Visit{std::coroutine_handle<promise_type>::from_promise(*this)}; }
        std::suspend_never initial_suspend() noexcept { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() { throw; }
    };
    // NOLINTEND(readability-identifier-naming,readability-convert-member-functions-to-static)

    Visit() = default;

private:
    struct Destroy {
        void operator()(void* frame) const { std::coroutine_handle<>::from_address(frame).destroy(); }
    };
    explicit Visit(std::coroutine_handle<> handle) : frame_{handle.address()} {}

    std::unique_ptr<void, Destroy> frame_;
};

// Awaits a directed SMP's attribute. If the SMP is refused or unanswered, `failed` is called and the visit
// goes no further, so a visit reads as if nothing could go wrong.
template <class Attribute>
class Exchange {
public:
    Exchange(MadRequester& requester, const Mad& request, std::function<void(const Mad*)> failed)
        : requester_{&requester}, mad_{request}, failed_{std::move(failed)} {}

    [[nodiscard]] bool await_ready() const { return false; }
    void await_suspend(std::coroutine_handle<> visit) {
        request_ = requester_->ask(
            mad_, {.lid = Lid::permissive, .qpn = Qpn::smi}, [this, visit](const Mad* answer) {
                if (answer == nullptr || answer->header.outcome() != UMAD_STATUS_SUCCESS)
                    return failed_(answer);
                mad_ = *answer;
                visit.resume();
            });
    }
    Attribute await_resume() const { return mad_.as<Smp>().template get<Attribute>(); }

private:
    MadRequester* requester_;
    Mad mad_;
    std::function<void(const Mad*)> failed_;
    Subscription request_;
};

}  // namespace ipath::sm
