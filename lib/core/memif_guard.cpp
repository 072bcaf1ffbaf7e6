#include "ipath/core/memif_guard.hpp"

#include <thread>

#include <ethdev_driver.h>
#include <rte_interrupts.h>
#include <rte_version.h>
#include <sys/socket.h>

#include "ipath/core/control_loop.hpp"
#include "ipath/core/log.hpp"

namespace ipath {
namespace {

// How the driver's private structure begins, in DPDK 22.11 to 24.11.
struct Internals {
    static constexpr uint32_t connected = 1U << 1;
    static constexpr uint32_t abstract_socket = 1U << 4;
    struct Channel {
        rte_intr_handle* socket;
    };
    struct Rings {
        uint8_t log2_size;
        std::array<uint8_t, 2> counts;
        uint16_t buffer_size;
    };

    uint32_t id;
    uint32_t role;
    uint32_t flags;
    char* socket_name;
#if RTE_VERSION >= RTE_VERSION_NUM(23, 3, 0, 0)
    uid_t owner;
    gid_t group;
#endif
    std::array<char, 24> secret;
    Channel* channel;
    rte_spinlock_t channel_lock;
    std::array<char, size_t{2} * RTE_DEV_NAME_MAX_LEN> remote_names;
    Rings configured;
    Rings in_use;
};

template <class T>
T peek(T& shared) {
    return std::atomic_ref{shared}.load();
}

// When the peer hangs up, EAL's interrupt thread clears `connected`, passes through the channel's lock, and
// unmaps the rings with no regard for bursts. Nothing else takes that lock. So we hold it for as long as
// bursts may run, which costs them nothing, and let go when they have ended.
class Guard : Pinned {
public:
    Guard(ControlLoop& loop, uint16_t port)
        : loop_{loop},
          device_{rte_eth_devices[port]},
          memif_{*static_cast<Internals*>(device_.data->dev_private)},
          bursts_{rte_eth_fp_ops[port]},
          poller_{loop.poll([this] { return follow(), false; })} {
        allow_bursts(false);
    }
    ~Guard() {
        if (holding_) let_go();
    }

private:
    [[nodiscard]] bool is_connected() const { return (peek(memif_.flags) & Internals::connected) != 0; }

    void follow() {
        if (is_connected() == holding_) return;
        if (holding_) return let_go();
        rte_spinlock_lock(&memif_.channel_lock);
        holding_ = true;
        if (is_connected() && admit_peer()) allow_bursts(true);
    }

    void let_go() {
        allow_bursts(false);
        loop_.readers().synchronize();
        const bool hung_up = !is_connected();
        rte_spinlock_unlock(&memif_.channel_lock);
        holding_ = false;
        // Stopping the port before the interrupt thread has finished would free the rings twice.
        for (const Instant end = std::chrono::steady_clock::now() + 1s;
             hung_up && peek(memif_.in_use.log2_size) != 0 && !is_connected() &&
             std::chrono::steady_clock::now() < end;)
            std::this_thread::sleep_for(20us);
    }

    // An abstract socket, which is the driver's default, has no permissions.
    bool admit_peer() {
        if ((peek(memif_.flags) & Internals::abstract_socket) == 0 || memif_.secret[0] != 0) return true;
        const int socket = rte_intr_fd_get(memif_.channel->socket);
        ucred peer{.uid = uid_t(-1)};
        socklen_t size = sizeof peer;
        getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
        if (peer.uid == geteuid() || peer.uid == 0) return true;
        if (std::exchange(refused_user_, peer.uid) != peer.uid)
            log::warning("{}: refusing user {}; run both ends as one user, or give both the same secret=",
                         +device_.data->name, peer.uid);
        shutdown(socket, SHUT_RDWR);
        return false;
    }

    void allow_bursts(bool allowed) {
        constexpr eth_rx_burst_t nothing = [](void*, rte_mbuf**, uint16_t) { return uint16_t{0}; };
        std::atomic_ref{bursts_.rx_pkt_burst}.store(allowed ? device_.rx_pkt_burst : nothing);
        std::atomic_ref{bursts_.tx_pkt_burst}.store(allowed ? device_.tx_pkt_burst : nothing);
    }

    ControlLoop& loop_;
    const rte_eth_dev& device_;
    Internals& memif_;
    struct rte_eth_fp_ops& bursts_;
    bool holding_ = false;
    uid_t refused_user_ = 0;
    Subscription poller_;
};

}  // namespace

Subscription guard_memif(ControlLoop& loop, uint16_t port) {
    return Subscription{[guard = std::make_shared<Guard>(loop, port)] {}};
}

}  // namespace ipath
