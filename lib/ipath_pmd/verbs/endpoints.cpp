#include "ipath/ipath_pmd/verbs/endpoints.hpp"

#include <numeric>

namespace ipath::verbs {
namespace {

const void* subject_of(const ibv_async_event& event) {
    switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
        return event.element.cq;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        return event.element.srq;
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return event.element.qp;
    default:
        return event.event_type <= IBV_EVENT_PATH_MIG_ERR ? event.element.qp : nullptr;
    }
}

}  // namespace

EventRouter::EventRouter(Device& device)
    : events_{device.on_event([this](const ibv_async_event& event) {
          const auto found = handlers_.find(subject_of(event));
          if (found != handlers_.end())
              Handler{found->second}(event.event_type);  // A copy, as it may end itself.
      })} {}

Subscription EventRouter::route(const void* object, Handler handler) {
    handlers_[object] = std::move(handler);
    return Subscription{[this, object] { handlers_.erase(object); }};
}

void modify_qp(const DevicePort& port, ibv_qp* qp, ibv_qp_attr attributes, int mask) {
    attributes.port_num = attributes.ah_attr.port_num = port.number;
    attributes.alt_port_num = attributes.alt_ah_attr.port_num = port.number;
    if (const int code = ibv_modify_qp(qp, &attributes, mask))
        throw SetupError::from_errno(
            code, "modify a QP on " + port.device->name(),
            "give the attributes that ibv_modify_qp(3) lists for this change of state");
}

ibv_qp_attr query_qp(const DevicePort& port, ibv_qp* qp) {
    constexpr int everything = 2 * IBV_QP_DEST_QPN - 1;
    ibv_qp_attr attributes{};
    ibv_qp_init_attr creation{};
    if (const int code = ibv_query_qp(qp, &attributes, everything, &creation))
        throw port.device->refusal(code, "query a QP");
    return attributes;
}

HeldPackets::HeldPackets(uint32_t capacity) : slots_(capacity), free_(capacity) {
    std::iota(free_.rbegin(), free_.rend(), 0);
}

HeldPackets::~HeldPackets() {
    for (const Slot& slot : slots_) rte_pktmbuf_free(slot.packet);
}

uint64_t HeldPackets::hold(const Slot& slot) {
    Slot& place = slots_[free_.back()] = slot;
    free_.pop_back();
    return reinterpret_cast<uintptr_t>(&place);
}

void HeldPackets::take_back(uint64_t id) {
    slots_[index_of(id)].packet = nullptr;
    free_.push_back(index_of(id));
}

std::optional<HeldPackets::Slot> HeldPackets::release(const ibv_wc& completion) {
    const Slot slot = slots_[index_of(completion.wr_id)];
    if (slot.packet == nullptr || slot.qpn != completion.qp_num) return std::nullopt;
    take_back(completion.wr_id);
    rte_pktmbuf_free(slot.packet);
    return slot;
}

size_t HeldPackets::release_all(uint32_t qpn) {
    const size_t before = size();
    for (Slot& slot : slots_) release({.wr_id = reinterpret_cast<uintptr_t>(&slot), .qp_num = qpn});
    return before - size();
}

tl::expected<int, int> describe_chain(PoolRegistry& pools, rte_mbuf* packet, uint32_t skip,
                                      std::span<ibv_sge> room) {
    size_t count = 0;
    uint32_t left = packet->pkt_len - skip;
    for (rte_mbuf* segment = packet; segment != nullptr && left > 0; segment = segment->next) {
        const uint32_t skipped = std::min<uint32_t>(skip, segment->data_len);
        const Bytes bytes =
            first_segment(segment).subspan(skipped, std::min(left, segment->data_len - skipped));
        skip -= skipped;
        left -= bytes.size();
        if (bytes.empty()) continue;
        if (count == room.size()) return tl::unexpected{EINVAL};
        const KeyTable::Region* region = pools.keys().find(bytes.data(), bytes.size());
        if (region == nullptr) {
            if (RTE_MBUF_HAS_EXTBUF(segment) && !RTE_MBUF_HAS_PINNED_EXTBUF(segment))
                return tl::unexpected{EINVAL};
            pools.request((RTE_MBUF_CLONED(segment) ? rte_mbuf_from_indirect(segment) : segment)->pool);
            return tl::unexpected{EAGAIN};
        }
        room[count++] = {reinterpret_cast<uintptr_t>(bytes.data()), uint32_t(bytes.size()), region->key};
    }
    if (left > 0) return tl::unexpected{EINVAL};
    return int(count);
}

}  // namespace ipath::verbs
