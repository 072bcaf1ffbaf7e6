#include "datapath/run.hpp"

#include <rte_vect.h>

#include "ipath/core/simd.hpp"

#include "datapath/headers.hpp"

namespace ipath::router {
namespace {

using inet::Adjacency;

template <Family family>
[[gnu::always_inline]] inline const NextHop& hop_of(const Run& run, size_t index,
                                                    const uint8_t* destination) {
    return run.hops[raw(run.found != nullptr ? run.found[index] : run.routes.find<family>(destination))];
}

template <Family family>
size_t run_singly_from(size_t done, const Run& shared, Burst packets, const Adjacency** next_hops) {
    const Run run = shared;  // A copy, which stores into packets cannot alias, stays in registers.
    const PortId port = run.first_hop->egress;
    const NextHop* hop = run.first_hop;
    const uint8_t* previous = header_of(packets[0]) + destination_offset(family);
    for (; done < packets.size(); ++done) {
        const rte_mbuf* packet = packets[done];
        uint8_t* header = header_of(packet);
        if (!is_ordinary<family>(packet, header) || packet->pkt_len > run.mtu) [[unlikely]]
            break;
        // An IPv6 look-up is several dependent loads, and packets come in trains.
        const uint8_t* destination = header + destination_offset(family);
        if (family == Family::v4 || std::memcmp(destination, std::exchange(previous, destination), 16) != 0) {
            hop = &hop_of<family>(run, done, destination);
            if (hop->egress != port) [[unlikely]]
                break;
        }
        next_hops[done] = hop->adjacency;
        decrement_ttl<family>(header);
    }
    return done;
}

template <Family family>
size_t run_singly(const Run& run, Burst packets, const Adjacency** next_hops) {
    return run_singly_from<family>(0, run, packets, next_hops);
}

#define IPATH_AVX2 [[gnu::target("avx2"), gnu::always_inline]] inline

// The same 32-bit word, as it lies in memory, of each of eight packets.
using Words = uint32_t __attribute__((vector_size(32)));
using Octets = uint8_t __attribute__((vector_size(32)));
constexpr size_t width = 8;
constexpr uint32_t sign = 1U << 31;

template <class T>
using Eight = std::array<T*, width>;

// The four words at `offset` in each of eight objects.
template <class T>
IPATH_AVX2 std::array<Words, 4> words_at(const Eight<T>& objects, size_t offset) {
    const auto at = [&](size_t i) {
        return reinterpret_cast<const __m128i*>(reinterpret_cast<const uint8_t*>(objects[i]) + offset);
    };
    const __m256i a = _mm256_loadu2_m128i(at(4), at(0));
    const __m256i b = _mm256_loadu2_m128i(at(5), at(1));
    const __m256i c = _mm256_loadu2_m128i(at(6), at(2));
    const __m256i d = _mm256_loadu2_m128i(at(7), at(3));
    const __m256i ab_low = _mm256_unpacklo_epi32(a, b);
    const __m256i ab_high = _mm256_unpackhi_epi32(a, b);
    const __m256i cd_low = _mm256_unpacklo_epi32(c, d);
    const __m256i cd_high = _mm256_unpackhi_epi32(c, d);
    return {Words(_mm256_unpacklo_epi64(ab_low, cd_low)), Words(_mm256_unpackhi_epi64(ab_low, cd_low)),
            Words(_mm256_unpacklo_epi64(ab_high, cd_high)), Words(_mm256_unpackhi_epi64(ab_high, cd_high))};
}

IPATH_AVX2 Words byte_swapped(Words words) {
    const __m256i order =
        _mm256_broadcastsi128_si256(_mm_set_epi8(12, 13, 14, 15, 8, 9, 10, 11, 4, 5, 6, 7, 0, 1, 2, 3));
    return Words(_mm256_shuffle_epi8(__m256i(words), order));
}

IPATH_AVX2 bool is_zero(Words words) { return _mm256_testz_si256(__m256i(words), __m256i(words)) != 0; }

// What is_ordinary() and decrement_ttl() make of eight packets.
struct Verdict {
    Words faults;    // Not zero for a packet that is not ordinary.
    Words ttl_word;  // The word that holds the TTL, as it should leave.
    Words strays;    // All zero if every destination is the one that was asked about.
};

IPATH_AVX2 Verdict judge_v4(const Eight<uint8_t>& headers, Words size, const uint8_t* destination) {
    const auto [lengths, fragment, ttl_checksum, from] = words_at(headers, 0);
    const Words to = words_at(headers, destination_offset(Family::v4))[0];
    Words faults = (byte_swapped(lengths) & 0xff00'ffff) ^ (size + 0x4500'0000);
    faults |= ((ttl_checksum & 0xff) - 2) & sign;

    const Words highs = (lengths >> 16) + (fragment >> 16) + (ttl_checksum >> 16) + (from >> 16) + (to >> 16);
    const Words sum = lengths + fragment + ttl_checksum + from + to - (highs << 16) + highs;
    faults |= ((sum & 0xffff) + (sum >> 16)) ^ 0xffff;

    const auto firsts = Octets((from & 0xff) | to << 8);
    faults |= Words((Octets(firsts - 1) >= 223) | (firsts == 127) | (firsts == 169)) & 0xffff;

    // One off the TTL is one more on the checksum, which steps over 0xffff.
    const auto wraps = Words(ttl_checksum >= 0xfffe'0000);
    return {faults, ttl_checksum + 0xffff - (wraps << 16), to ^ load<uint32_t>(destination)};
}

IPATH_AVX2 Verdict judge_v6(const Eight<uint8_t>& headers, Words size, const uint8_t* destination) {
    const auto [version, length_limit, from, more_of_from] = words_at(headers, 0);
    const auto to = words_at(headers, destination_offset(Family::v6));
    Words faults = (version & 0xf0) ^ 0x60;
    faults |= ((byte_swapped(length_limit) >> 16) + uint32_t{sizeof(inet::Ipv6Header)}) ^ size;
    faults |= ((length_limit >> 24) - 2) & sign;
    faults |= Words(Octets(Octets((from & 0xff) | to[0] << 8) + 2) <= 2) & 0xffff;

    Words strays{};
    for (size_t i = 0; i < to.size(); ++i) strays |= to[i] ^ load<uint32_t>(destination + 4 * i);
    return {faults, length_limit - (1U << 24), strays};
}

template <Family family>
[[gnu::target("avx2")]] size_t run_by_eights(const Run& shared, Burst packets, const Adjacency** next_hops) {
    constexpr bool v4 = family == Family::v4;
    constexpr size_t fields = offsetof(rte_mbuf, ol_flags) + 4;
    static_assert(offsetof(rte_mbuf, packet_type) == fields + 4 &&
                  offsetof(rte_mbuf, pkt_len) == fields + 8 && offsetof(rte_mbuf, data_len) == fields + 12 &&
                  inet::link_multicast_flag > UINT32_MAX);
    constexpr uint32_t header_size = v4 ? sizeof(inet::Ipv4Header) : sizeof(inet::Ipv6Header);

    const Run run = shared;
    const PortId port = run.first_hop->egress;
    const uint8_t* train = header_of(packets[0]) + destination_offset(family);
    const Adjacency* train_hop = run.first_hop->adjacency;
    size_t done = 0;
    for (; done + width <= packets.size(); done += width) {
        Eight<rte_mbuf> mbufs;
        Eight<uint8_t> headers;
#pragma GCC unroll 8
        for (size_t i = 0; i < width; ++i) headers[i] = header_of(mbufs[i] = packets[done + i]);
        const auto [flags, type, size, first_size] = words_at(mbufs, fields);
        auto [faults, ttl_word, strays] =
            v4 ? judge_v4(headers, size, train) : judge_v6(headers, size, train);
        faults |=
            (flags & uint32_t(inet::link_multicast_flag >> 32)) | ((v4 ? ~type : type) & RTE_PTYPE_L3_IPV4);
        faults |= ((run.mtu - size) | ((first_size & 0xffff) - header_size)) & sign;
        if (!is_zero(faults)) [[unlikely]]
            break;

        if (is_zero(strays)) {
            std::fill_n(next_hops + done, width, train_hop);
        } else {
#pragma GCC unroll 8
            for (size_t i = 0; i < width; ++i) {
                train = headers[i] + destination_offset(family);
                const NextHop& hop = hop_of<family>(run, done + i, train);
                if (hop.egress != port) [[unlikely]]
                    return run_singly_from<family>(done, shared, packets, next_hops);
                next_hops[done + i] = train_hop = hop.adjacency;
            }
        }
#pragma GCC unroll 8
        for (size_t i = 0; i < width; ++i)
            store<uint32_t>(headers[i] + ttl_offset(family) / 4 * 4, ttl_word[i]);
    }
    return done == packets.size() ? done : run_singly_from<family>(done, shared, packets, next_hops);
}

}  // namespace

RunFunction choose_run_function(Family family) {
    if (may_use_avx2()) return family == Family::v4 ? run_by_eights<Family::v4> : run_by_eights<Family::v6>;
    return family == Family::v4 ? run_singly<Family::v4> : run_singly<Family::v6>;
}

}  // namespace ipath::router
