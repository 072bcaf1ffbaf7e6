#pragma once

#include "ipath/ipath_pmd/port/verbs.hpp"

namespace ipath::perf {

// What the client asks for.
struct Plan {
    BigEndian<uint32_t> opcode;
    BigEndian<uint32_t> size;
    BigEndian<uint32_t> depth;  // Requests under way at once.
};

// What each end tells the other.
struct Card {
    Gid gid;
    BigEndian<Lid> lid;
    BigEndian<Qpn> qpn;
    BigEndian<uint32_t> psn;
    BigEndian<uint32_t> mtu;
    BigEndian<uint32_t> rd_atomic;
    BigEndian<uint64_t> address;
    BigEndian<uint32_t> rkey;
};

// One end of a test: an RC QP, and one buffer that all its requests use. Making, connecting and destroying it
// need the control loop's lock; the other calls are the worker's.
class Session {
public:
    Session(Port& port, const Plan& plan, uint8_t gid_index);

    [[nodiscard]] Card card() const;
    void connect(const Card& peer);

    // The client's: tops the send queue up if `more`, and returns how many requests have completed in all.
    uint64_t drive(bool more);
    [[nodiscard]] bool is_idle() const { return posted_ == completed_; }
    // The server's: answers what has come, and replaces the receives that it used.
    void serve();

private:
    static constexpr uint32_t batch = 64;

    std::span<ibv_wc> poll();
    void post_receives(uint32_t count);

    Port& port_;
    uint32_t depth_;
    uint8_t gid_index_;
    Psn psn_;
    std::vector<uint8_t> buffer_;
    std::unique_ptr<ProtectionDomain> domain_;
    std::unique_ptr<MemoryRegion> region_;
    std::unique_ptr<VerbsQueue> queue_;
    std::unique_ptr<CompletionQueue> cq_;
    std::unique_ptr<QueuePair> qp_;

    ibv_sge piece_{};
    std::vector<ibv_send_wr> sends_;
    std::array<ibv_recv_wr, batch> receives_{};
    std::array<ibv_wc, size_t{4} * batch> completions_{};
    uint64_t posted_ = 0;
    uint64_t completed_ = 0;
};

}  // namespace ipath::perf
