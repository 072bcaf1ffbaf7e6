#include "ipath/ipoib/ethdev/too_big_errors.hpp"

#include "ipath/inet/icmp.hpp"

namespace ipoib::ethdev {

TooBigErrors::TooBigErrors(Engine& engine, RxQueue& queue)
    : engine_{engine},
      queue_{queue},
      reports_{engine.on_too_big(std::bind_front(&TooBigErrors::answer, this))} {}

void TooBigErrors::answer(const rte_mbuf* frame, uint32_t mtu) {
    constexpr auto too_big = inet::IcmpError::Kind::too_big;
    std::array<uint8_t, frame_header + sizeof(inet::Ipv6Header)> front{};
    if (!gather(frame, 0, front)) return;
    const auto theirs = load<EthernetHeader>(front.data());
    const bool to_many = is_group(theirs.destination);
    if (!inet::may_send_error(frame, too_big, to_many, frame_header) ||
        !allowance_.take(engine_.loop().now()))
        return;

    // Hosts ignore errors from their own addresses. Only IPv6 has this one for groups.
    const IpAddress destination = inet::destination_of(&front[frame_header]);
    const IpAddress source = destination.is_multicast() ? engine_.link_local_address() : destination;
    rte_mempool* pool = engine_.options().receive_queues.front().pool;
    const auto error = inet::make_icmp_error(pool, frame, source, {too_big, mtu}, frame_header);
    if (!error) return;

    std::vector<uint8_t> answer(frame_header + error->pkt_len);
    store(answer.data(),
          EthernetHeader{theirs.source, to_many ? unknown_alias : theirs.destination, theirs.type});
    gather(error.get(), 0, MutableBytes{answer}.subspan(frame_header));
    queue_.inject(answer);
}

}  // namespace ipoib::ethdev
