#pragma once

#include <unordered_map>

#include "ipath/ipath_pmd/port/verbs.hpp"
#include "ipath/ipath_pmd/verbs/pool_registry.hpp"

// What classic verbs and the connected channel share on a real adapter.
namespace ipath::verbs {

struct DevicePort {
    std::shared_ptr<Device> device;
    uint8_t number;

    // Owns what a libibverbs call has just returned, or throws its errno.
    template <class T>
    Handle<T> made(T* object, const char* action) const {
        if (object == nullptr) throw device->refusal(errno, action);
        return Handle<T>{object};
    }
};

// Takes a device's asynchronous events to the objects that they name.
class EventRouter : Pinned {
public:
    using Handler = std::function<void(ibv_event_type)>;

    explicit EventRouter(Device& device);
    // For a QP, a CQ or an SRQ.
    Subscription route(const void* object, Handler handler);

private:
    std::unordered_map<const void*, Handler> handlers_;
    Subscription events_;
};

void modify_qp(const DevicePort& port, ibv_qp* qp, ibv_qp_attr attributes, int mask);
ibv_qp_attr query_qp(const DevicePort& port, ibv_qp* qp);

// The mbufs of signalled sends that the adapter still has. The address of a slot is its request's wr_id.
class HeldPackets : Pinned {
public:
    struct Slot {
        rte_mbuf* packet;
        uint64_t owner_id;
        uint32_t qpn;
        bool owner_signalled;
    };

    explicit HeldPackets(uint32_t capacity);
    ~HeldPackets();

    [[nodiscard]] bool is_full() const { return free_.empty(); }
    [[nodiscard]] size_t size() const { return slots_.size() - free_.size(); }
    [[nodiscard]] size_t index_of(uint64_t id) const {
        return (id - reinterpret_cast<uintptr_t>(slots_.data())) / sizeof(Slot);
    }
    [[nodiscard]] bool has_issued(uint64_t id) const { return index_of(id) < slots_.size(); }

    // Returns the wr_id.
    uint64_t hold(const Slot& slot);
    // For a request that was not posted after all: the mbuf is the caller's again.
    void take_back(uint64_t id);
    // Frees the mbuf. Nothing, if release_all() has been there first.
    std::optional<Slot> release(const ibv_wc& completion);
    // For a QP that has been destroyed or reset. Returns how many it freed.
    size_t release_all(uint32_t qpn);

private:
    std::vector<Slot> slots_;
    std::vector<uint32_t> free_;
};

// Fills `room` with the pieces of a chain after its first `skip` bytes, and says how many they are. Fails
// with EINVAL if they are too many, or EAGAIN if control has yet to register a pool. Call it inside a gate.
tl::expected<int, int> describe_chain(PoolRegistry& pools, rte_mbuf* packet, uint32_t skip,
                                      std::span<ibv_sge> room);

}  // namespace ipath::verbs
