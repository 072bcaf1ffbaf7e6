#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <memory>

#include <rte_mbuf_core.h>

#include "ipath/ipath_pmd/transport/regions.hpp"
#include "ipath/ipath_pmd/wire/headers.hpp"

namespace ipath {

// A bounded queue of entries with a variable tail. The poster needs no gate; whoever has the gate consumes.
template <class Entry>
class WorkRing {
public:
    WorkRing(uint32_t capacity, size_t entry_size)
        : capacity_{capacity},
          mask_{std::bit_ceil(capacity) - 1},
          stride_{uint32_t(round_up(entry_size, alignof(Entry)))} {
        if (capacity > 0) storage_ = std::make_unique_for_overwrite<uint8_t[]>(size_t{stride_} * (mask_ + 1));
    }

    // Indices run freely.
    [[nodiscard]] Entry& operator[](uint32_t index) const {
        return *reinterpret_cast<Entry*>(&storage_[size_t{index & mask_} * stride_]);
    }
    [[nodiscard]] uint32_t posted() const { return posted_.load(std::memory_order_acquire); }
    [[nodiscard]] uint32_t done() const { return done_.load(std::memory_order_acquire); }
    [[nodiscard]] uint32_t size() const { return posted() - done(); }
    [[nodiscard]] bool empty() const { return size() == 0; }
    [[nodiscard]] uint32_t capacity() const { return capacity_; }
    [[nodiscard]] uint32_t stride() const { return stride_; }
    [[nodiscard]] Entry& front() const { return (*this)[done()]; }

    void post_until(uint32_t index) { posted_.store(index, std::memory_order_release); }
    void pop_until(uint32_t index) { done_.store(index, std::memory_order_release); }
    void pop() { pop_until(done() + 1); }

private:
    std::unique_ptr<uint8_t[]> storage_;
    uint32_t capacity_;
    uint32_t mask_;
    uint32_t stride_;
    std::atomic<uint32_t> posted_{0};
    std::atomic<uint32_t> done_{0};
};

// A message to send. A channel's have only this much: an mbuf, and its tag in `immediate`.
struct SendWork {
    enum Flag : uint8_t {
        fenced = 1 << 0,
        signalled = 1 << 1,
        solicited = 1 << 2,
        has_immediate = 1 << 3,
        is_inline = 1 << 4,
        tagged = 1 << 5,
        takes_receive = 1 << 6,
        fetches = 1 << 7,  // A read or an atomic.
    };

    [[nodiscard]] bool is(unsigned any_of) const { return (flags & any_of) != 0; }

    rte_mbuf* packet;  // Owned, if not null.
    uint32_t length;
    uint32_t end;         // The PSN after its last, once it has started.
    uint32_t immediate;   // As on the wire.
    Operation operation;  // That of its first packet, were it long.
    uint8_t flags;
    uint8_t piece_count;
};

// One from post_send(). Its pieces or inline bytes follow it.
struct PostedWork : SendWork {
    struct Atomic {
        ibv_sge result;
        uint64_t swap_or_add;
        uint64_t compare;
    };

    [[nodiscard]] uint8_t* tail() { return reinterpret_cast<uint8_t*>(this + 1); }
    [[nodiscard]] Pieces pieces() { return {reinterpret_cast<const ibv_sge*>(tail()), piece_count}; }

    uint64_t id;
    union {
        uint64_t remote_address;
        const ibv_ah* address_handle;
    };
    uint32_t remote_key;  // The R_Key or the Q_Key.
    Qpn remote_qpn;
};

inline PostedWork& as_posted(SendWork& work) { return static_cast<PostedWork&>(work); }

// Its pieces follow it.
struct ReceiveWork {
    [[nodiscard]] Pieces pieces() const { return {reinterpret_cast<const ibv_sge*>(this + 1), piece_count}; }

    uint64_t id;
    uint32_t piece_count;
};

// A QP's own receive queue, or a shared one.
class ReceiveQueue : public WorkRing<ReceiveWork> {
public:
    ReceiveQueue(std::shared_ptr<const Regions> regions, uint32_t capacity, uint32_t max_pieces)
        : WorkRing{capacity, sizeof(ReceiveWork) + max_pieces * sizeof(ibv_sge)},
          regions_{std::move(regions)},
          max_pieces_{max_pieces} {}

    [[nodiscard]] const Regions& regions() const { return *regions_; }
    [[nodiscard]] uint32_t max_pieces() const { return max_pieces_; }

    int post(ibv_recv_wr* request, ibv_recv_wr** bad) {
        const uint32_t limit = done() + capacity();
        uint32_t index = posted();
        int error = 0;
        for (; request != nullptr; request = request->next, ++index) {
            const auto count = uint32_t(request->num_sge);
            if (count > max_pieces_ || index == limit) [[unlikely]] {
                error = count > max_pieces_ ? EINVAL : ENOMEM;
                *bad = request;
                break;
            }
            ReceiveWork& work = (*this)[index] = {request->wr_id, count};
            auto* pieces = reinterpret_cast<ibv_sge*>(&work + 1);
            if (count == 1) [[likely]] {
                *pieces = *request->sg_list;
            } else {
                std::copy_n(request->sg_list, count, pieces);
            }
        }
        post_until(index);
        return error;
    }

private:
    std::shared_ptr<const Regions> regions_;
    uint32_t max_pieces_;
};

// Used only inside its queue's gate.
class CompletionRing {
public:
    explicit CompletionRing(uint32_t capacity)
        : entries_{std::make_unique_for_overwrite<ibv_wc[]>(std::bit_ceil(capacity))},
          capacity_{capacity},
          mask_{std::bit_ceil(capacity) - 1} {}

    [[nodiscard]] uint32_t size() const { return head_ - tail_; }
    [[nodiscard]] uint32_t room() const { return capacity_ - std::min(capacity_, size()); }
    // Control may ask too.
    [[nodiscard]] bool has_overflowed() const { return overflowed_.load(std::memory_order_relaxed); }

    // An entry to fill, or null from the first overflow on.
    [[nodiscard]] ibv_wc* push() {
        if (size() < capacity_) [[likely]]
            return &entries_[head_++ & mask_];
        capacity_ = 0;
        overflowed_.store(true, std::memory_order_relaxed);
        return nullptr;
    }

    std::span<ibv_wc> pop(std::span<ibv_wc> room) {
        room = room.first(std::min<size_t>(room.size(), size()));
        const size_t before_wrap = std::min<size_t>(room.size(), mask_ + 1 - (tail_ & mask_));
        std::copy_n(&entries_[tail_ & mask_], before_wrap, room.data());
        std::copy_n(entries_.get(), room.size() - before_wrap, room.data() + before_wrap);
        // Starting again at the front keeps a deep queue in a few cache lines.
        if ((tail_ += room.size()) == head_) head_ = tail_ = 0;
        return room;
    }

private:
    std::unique_ptr<ibv_wc[]> entries_;
    uint32_t capacity_;
    uint32_t mask_;
    uint32_t head_ = 0;
    uint32_t tail_ = 0;
    std::atomic<bool> overflowed_{false};
};

}  // namespace ipath
