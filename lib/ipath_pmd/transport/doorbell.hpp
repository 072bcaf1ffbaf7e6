#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "ipath/core/gate.hpp"

namespace ipath {

// Tells one consumer which objects want attention, and why. An object is listed once however often it is
// rung for, so unlike a ring this can never be full. Any lcore may ring; it is for rare events only.
template <class Node>
class alignas(cache_line) Doorbell {
public:
    struct Hook {
        std::atomic<uint32_t> reasons{0};
        Node* next = nullptr;
    };

    explicit Doorbell(Hook Node::* hook) : hook_{hook} {}

    void ring(Node& node, uint32_t reasons) {
        Hook& hook = node.*hook_;
        if (hook.reasons.fetch_or(reasons, std::memory_order_acq_rel) != 0) return;
        hook.next = newest_.load(std::memory_order_relaxed);
        while (!newest_.compare_exchange_weak(hook.next, &node, std::memory_order_release)) {
        }
    }

    [[nodiscard]] bool is_rung() const { return newest_.load(std::memory_order_relaxed) != nullptr; }

    // Calls `attend(node, reasons)`, oldest first. It may destroy the node.
    template <class Attend>
    void answer(Attend attend) {
        Node* oldest = nullptr;
        for (Node* node = newest_.exchange(nullptr, std::memory_order_acquire); node != nullptr;)
            node = std::exchange((node->*hook_).next, std::exchange(oldest, node));
        while (oldest != nullptr) {
            Node& node = *std::exchange(oldest, (oldest->*hook_).next);
            attend(node, (node.*hook_).reasons.exchange(0, std::memory_order_acq_rel));
        }
    }

private:
    std::atomic<Node*> newest_{nullptr};
    Hook Node::* hook_;
};

}  // namespace ipath
