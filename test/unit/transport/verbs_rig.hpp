#pragma once

#include <set>

#include <gmock/gmock.h>

#include "ipath/core/error.hpp"
#include "ipath/ipath_pmd/port/verbs.hpp"

#include "support/lab.hpp"
#include "support/pool.hpp"
#include "support/simulator.hpp"

namespace ipath::test {

inline constexpr unsigned remote_access =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr unsigned all_access = IBV_ACCESS_LOCAL_WRITE | remote_access;
inline constexpr Qkey test_qkey{0x1234};

// Bytes that differ with their place and with `salt`.
inline std::vector<uint8_t> pattern(size_t size, unsigned salt = 0) {
    std::vector<uint8_t> bytes(size);
    for (size_t i = 0; i < size; ++i) bytes[i] = uint8_t(1 + (i + i / 251 + 37 * size_t{salt}) % 251);
    return bytes;
}

template <class Action>
void expect_refusal(Action action, const std::string& words) {
    EXPECT_THAT(action, testing::ThrowsMessage<SetupError>(testing::HasSubstr(words)));
}

// One program's worth of verbs: a queue, one CQ, one region and one QP.
struct Host {
    explicit Host(Port& on, size_t size = size_t{1} << 18) : port{on}, memory(size) {}

    void create(ibv_qp_type type, SharedReceiveQueue* srq = nullptr) {
        qp = queue->create_qp(*domain, {type, cq.get(), cq.get(), srq, cap});
        listening = qp->on_event([this](ibv_event_type event) { events.push_back(event); });
    }
    void move_to(ibv_qp_state state) const { qp->modify({.qp_state = state}, IBV_QP_STATE); }

    MutableBytes bytes(size_t offset, size_t size) { return MutableBytes{memory}.subspan(offset, size); }
    std::vector<uint8_t> copy(size_t offset, size_t size) {
        return {bytes(offset, size).begin(), bytes(offset, size).end()};
    }
    void fill(size_t offset, const std::vector<uint8_t>& with) {
        std::ranges::copy(with, memory.begin() + offset);
    }
    ibv_sge piece(size_t offset, size_t size) { return region->piece(bytes(offset, size)); }
    uint64_t address(size_t offset) { return reinterpret_cast<uintptr_t>(&memory[offset]); }

    // A signalled request that names `offset` in this host's memory, for the other host to post.
    ibv_send_wr target(ibv_wr_opcode opcode, size_t offset, uint64_t id = 0) {
        ibv_send_wr request{.wr_id = id, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
        if (opcode >= IBV_WR_ATOMIC_CMP_AND_SWP) {
            request.wr.atomic = {.remote_addr = address(offset), .rkey = region->rkey()};
        } else {
            request.wr.rdma = {address(offset), region->rkey()};
        }
        return request;
    }

    int post(ibv_send_wr request, std::vector<ibv_sge> pieces) const {
        request.sg_list = pieces.data();
        request.num_sge = int(pieces.size());
        ibv_send_wr* bad = nullptr;
        return qp->post_send(&request, &bad);
    }
    int send(uint64_t id, size_t offset, size_t size, unsigned flags = IBV_SEND_SIGNALED) {
        return post({.wr_id = id, .opcode = IBV_WR_SEND, .send_flags = flags}, {piece(offset, size)});
    }
    template <class Queue>
    static int receive_on(Queue& target, uint64_t id, std::vector<ibv_sge> pieces) {
        ibv_recv_wr request{.wr_id = id, .sg_list = pieces.data(), .num_sge = int(pieces.size())};
        ibv_recv_wr* bad = nullptr;
        return target.post_recv(&request, &bad);
    }
    int receive(uint64_t id, size_t offset, size_t size) {
        return receive_on(*qp, id, {piece(offset, size)});
    }

    void poll() {
        std::array<ibv_wc, 64> room;
        for (const ibv_wc& entry : cq->poll(room)) completions.push_back(entry);
    }
    // The ID and status of each completion since the last call.
    std::vector<std::pair<uint64_t, ibv_wc_status>> outcomes() {
        std::vector<std::pair<uint64_t, ibv_wc_status>> result;
        for (const ibv_wc& entry : std::exchange(completions, {}))
            result.emplace_back(entry.wr_id, entry.status);
        return result;
    }
    [[nodiscard]] uint64_t count(const std::string& name) const { return counter(*queue, name); }

    Port& port;
    std::vector<uint8_t> memory;
    ibv_qp_cap cap{64, 64, 4, 4, 128};
    std::unique_ptr<ProtectionDomain> domain = port.open_domain();
    std::unique_ptr<MemoryRegion> region = domain->register_memory(memory, all_access);
    std::unique_ptr<VerbsQueue> queue = port.open_queue();
    std::unique_ptr<CompletionQueue> cq = queue->create_cq(1024);
    std::unique_ptr<QueuePair> qp;
    std::vector<ibv_wc> completions;
    std::vector<ibv_event_type> events;
    Subscription listening;
};

using Outcomes = std::vector<std::pair<uint64_t, ibv_wc_status>>;

inline ibv_ah_attr address_of(const Port& port, bool global = false) {
    AddressVector path{.dlid = port.attributes().lid};
    if (global) path.global = GlobalRoute{.dgid = port.attributes().gids.front(), .hop_limit = 1};
    return to_ah_attr(path, port.attributes());
}

// Two hosts. Both start their PSNs just before the wrap.
struct Pair {
    Pair(Port& port_a, Port& port_b) : a{port_a}, b{port_b} { port_a.loop().run_for(2ms); }

    void connect(ibv_qp_type type = IBV_QPT_RC) {
        a.create(type);
        b.create(type);
        join(a, b);
        join(b, a);
    }
    void join(Host& host, const Host& other, ibv_qp_state until = IBV_QPS_RTS) {
        settings.address = address_of(other.port, global);
        settings.remote_qpn = other.qp->qpn();
        bring_up(*host.qp, host.qp->type(), settings, until);
    }

    void run_for(Duration span) {
        ControlLoop& loop = a.port.loop();
        for (const Instant end = loop.now() + span; loop.now() < end; loop.run_for(500us))
            for (int round = 0; round < 8; ++round) a.poll(), b.poll();
    }
    // Long enough for a transfer and its events, and too short for a timeout.
    void settle() { run_for(5ms); }

    Host a;
    Host b;
    bool global = false;
    QueuePairSettings settings{.send_psn = Psn{0xff'fffd},
                               .receive_psn = Psn{0xff'fffd},
                               .qkey = test_qkey,
                               .access = remote_access,
                               .timeout = 12};
};

struct Cable {
    Pool pool;
    Simulator cable;
};

// The pair on a simulated cable, with a record of what each has sent.
struct CabledPair : testing::Test, Cable, Pair {
    struct Sent {
        Operation operation;
        Psn psn;
        uint8_t syndrome;
    };
    struct Tap {
        std::vector<Sent> sent;
        std::set<size_t> lose;  // By place in `sent`.

        bool operator()(const PacketView& packet) {
            if (service_of(packet.bth.opcode) == Service::ud) return true;
            sent.push_back({operation_of(packet.bth.opcode), packet.bth.psn.get(), packet.extensions[0]});
            return !lose.contains(sent.size() - 1);
        }
    };

    CabledPair() : Pair{cable.a, cable.b} {
        cable.link_a.filter = std::ref(from_a);
        cable.link_b.filter = std::ref(from_b);
    }

    Tap from_a;
    Tap from_b;
};

}  // namespace ipath::test
