#pragma once

#include "ipath/ipath_pmd/link/packet_copy.hpp"
#include "ipath/ipath_pmd/link/record_ring.hpp"
#include "ipath/ipath_pmd/port/datagram_channel.hpp"
#include "ipath/ipath_pmd/transport/long_copy.hpp"

// The inner loops of the mbuf channels, datagram and connected. Packets mostly come in trains of one size, so
// each works out the first of a train, and asks of the rest only whether they are like it.
namespace ipath {

// What sending and freeing read of an mbuf, but for its buffer's address.
template <size_t width>
class MbufShape {
public:
    explicit MbufShape(const rte_mbuf* packet) : fields_{&packet->data_off}, pool_{packet->pool} {}

    [[nodiscard]] bool fits(const rte_mbuf* packet) const {
        static_assert(offsetof(rte_mbuf, ol_flags) == offsetof(rte_mbuf, data_off) + 8 &&
                      offsetof(rte_mbuf, data_len) == offsetof(rte_mbuf, data_off) + 24);
        const Block<width> mask{0xffff'ffff'ffff,  // data_off, refcnt and nb_segs
                                RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL,
                                0xffff'ffff'0000'0000,  // pkt_len
                                0xffff};                // data_len
        return fields_.matches(Block<width>{&packet->data_off}, mask) && packet->pool == pool_;
    }

private:
    Block<width> fields_;
    const rte_mempool* pool_;
};

// Compiles `loop` a second time for the smallest packets, whose copy then has no branch and no call.
template <class Loop>
[[gnu::always_inline]] inline void for_size_class(size_t body, Loop loop) {
    if (body - 32 <= 32) [[likely]]
        loop();
    else
        loop();
}

// The part of an mbuf that goes into a packet.
struct BodyLimits {
    uint32_t offset;
    uint32_t most;
};

// Writes packets into a ring, up to the first that is too long, is a broken chain or finds it full, and says
// how many. The caller frees them through `sent`. `Headers` has
//
//   size                      the bytes before a body,
//   suit(index)               whether that packet may go into this ring, and
//   write(record, index, body).
template <size_t width, class Headers>
[[gnu::always_inline]] inline size_t write_trains(RingWriter& ring, Burst packets, BodyLimits limits,
                                                  Headers& headers, BulkFree& sent) {
    RingWriter::Batch batch{ring};
    size_t count = 0;
    while (count < packets.size() && headers.suit(count)) {
        const rte_mbuf* packet = packets[count];
        const uint32_t body = packet->pkt_len - limits.offset;
        const uint32_t size = Headers::size + round_up(body, 4);
        const bool is_chain = packet->data_len != packet->pkt_len;
        if (body > limits.most || (is_chain && !is_whole(packet))) [[unlikely]]
            break;
        const size_t end = count + batch.make_room(size, packets.size() - count);
        if (end == count) [[unlikely]]
            break;
        sent.note(packet);
        if (is_chain) [[unlikely]] {
            uint8_t* record = batch.push(size);
            headers.write(record, count++, body);
            gather(packet, limits.offset, {record + Headers::size, body});
            store(record + Headers::size + body, uint32_t{0});
            continue;
        }
        const MbufShape<width> shape{packet};
        const size_t start = packet->data_off + limits.offset;
        const ptrdiff_t lookahead = ring.lookahead();
        for_size_class(body, [&] {
            do {
                uint8_t* record = batch.push(size);
                const auto* data = static_cast<const uint8_t*>(packet->buf_addr) + start;
                headers.write(record, count, body);
                copy_to_ring<width>(record + Headers::size, data, body, lookahead);
                store(record + Headers::size + body, uint32_t{0});  // The padding, and some room for CRCs.
            } while (++count < end && shape.fits(packet = packets[count]) && headers.suit(count));
        });
    }
    return count;
}

// Where a receive queue's burst is put together.
struct Delivery {
    Burst mbufs;  // Those from `count` on are raw.
    Arrival* arrivals;
    uint32_t frame_header;
    size_t count = 0;

    [[nodiscard]] bool is_full() const { return count >= mbufs.size(); }
};

// Delivers a packet's body, which fits an mbuf, and the bodies of its followers for as long as
// `is_alike(record)` says that their headers mean the same, length included.
template <size_t width, class IsAlike>
[[gnu::always_inline]] inline void read_train(const uint8_t* record, Followers& followers, Bytes body,
                                              Arrival arrival, const MbufSupply& supply, Delivery& delivery,
                                              IsAlike is_alike) {
    const size_t offset = body.data() - record;
    const auto word = load<uint64_t>(&arrival);
    for_size_class(body.size(), [&] {
        do {
            store(&delivery.arrivals[delivery.count], word);
            uint8_t* data =
                supply.arm<width>(delivery.mbufs[delivery.count], delivery.frame_header + body.size());
            copy_payload<width>(data + delivery.frame_header, record + offset, body.size());
            ++delivery.count;
        } while (!delivery.is_full() && followers.take(record, is_alike));
    });
}

}  // namespace ipath
