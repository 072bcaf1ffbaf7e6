// The programs that the transport's target talks to, each with one QP.
#pragma once

#include "ipath/ipath_pmd/port/connected_channel.hpp"
#include "ipath/ipath_pmd/port/verbs.hpp"

#include "local_peer.hpp"
#include "support/pool.hpp"
#include "tap.hpp"

namespace ipath::fuzz {

// An Active port and its queues. Each input makes its own QP.
struct Station {
    static constexpr Lid lid{1};
    static constexpr uint16_t frame_header = 14;
    static constexpr uint32_t max_message = 3000;

    Station();
    // Frees the QPs that have ended, and drops the packets that were left for them.
    void drain();

    // Few and small, so that they chain and run out.
    test::Pool pool{31, 256};
    ControlLoop loop{ControlLoop::Time::simulated};
    Tap tap{loop, {}};
    std::shared_ptr<SoftPort> port = tap.add_adapter(Guid{0xa});
    LocalPeer peer{loop, port->link()};
    Gate gate{loop.readers()};
    std::unique_ptr<ProtectionDomain> domain = port->open_domain();
    std::unique_ptr<VerbsQueue> queue = port->open_queue();
    std::unique_ptr<ConnectedChannel> channel = port->open_connected({.receive_queues = {{&gate, pool.get()}},
                                                                      .send_queues = {{&gate}},
                                                                      .frame_header = frame_header,
                                                                      .max_message = max_message,
                                                                      .backlog = 8});
};

class TransportUser : Pinned {
public:
    // What memory that no peer may read is filled with. The fuzzer's payloads never have it.
    static constexpr uint8_t secret = 0xee;
    enum class Window : uint8_t { open, read_only, local_only, count };

    virtual ~TransportUser() = default;
    virtual QueuePairControl& qp() = 0;
    // An ibv_wr_opcode, a size, and flags.
    virtual void send(Step& step) = 0;
    // A size.
    virtual void post_receive(Step& /*step*/) {}
    // Where one of its regions is, or was.
    [[nodiscard]] virtual ibv_sge window(Window /*which*/) const { return {}; }
    virtual void end_window(Window /*which*/) {}
    virtual void poll() = 0;
    [[nodiscard]] virtual uint64_t drops() const = 0;
    // Once the QP is in Error, and has been polled.
    virtual void require_flushed() const = 0;
};

std::unique_ptr<TransportUser> make_verbs_user(Station& station, ibv_qp_type type, bool shares_receives);
std::unique_ptr<TransportUser> make_channel_user(Station& station, bool sending);

}  // namespace ipath::fuzz
