#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "ipath/core/control_loop.hpp"
#include "ipath/core/dpdk.hpp"
#include "ipath/inet/address.hpp"

namespace ipath::router {

// What a prefix leads to. `none` is the answer for an address that no prefix covers.
enum class HopId : uint16_t { none = 0 };

// Longest-prefix match for IPv4 and IPv6: a root of 24 bits for each family, then nodes of 8 bits.
//
// Control changes it one word at a time, so a worker sees each address's old answer or its new one and never
// a third. The memory is reserved, not used: a page costs nothing until a prefix is written into it.
class PrefixTrie : Pinned {
    // A leaf is a prefix length above a HopId. Otherwise the top bit is set, above a node's number.
    using Word = uint32_t;
    static constexpr Word node_flag = 1U << 31;
    static constexpr size_t root_words = 1 << 24;
    static constexpr size_t node_words = 1 << 8;

public:
    static constexpr size_t max_nodes = 1 << 21;

    // An address as it lies in a packet.
    struct Key {
        const uint8_t* bytes;
        inet::Family family;
    };

    // Valid until the end of the Gate::Pass in which it was taken.
    class Reader {
    public:
        template <inet::Family family>
        [[nodiscard]] HopId find(const uint8_t* address) const {
            Word word = read(root_index(family, address));
            for (address += 3; (word & node_flag) != 0; ++address) word = read(child_index(word, *address));
            return word != 0 ? HopId(word) : defaults_[raw(family)];
        }

        [[nodiscard]] HopId find(const Key& key) const {
            return key.family == inet::Family::v4 ? find<inet::Family::v4>(key.bytes)
                                                  : find<inet::Family::v6>(key.bytes);
        }

        // Few IPv4 prefixes go below the root, so for them prefetching this beats find_all(), which waits.
        [[nodiscard]] const void* root_of(const Key& key) const {
            return &words_[root_index(key.family, key.bytes)];
        }

        // find() for key_of(0) to key_of(hops.size() - 1), which are at most max_burst. It goes a level at a
        // time, so that their cache misses overlap.
        template <class KeyOf>
        void find_all(std::span<HopId> hops, KeyOf key_of) const {
            std::array<Walk, max_burst> walks;
            for (size_t i = 0; i < hops.size(); ++i) {
                const Key key = key_of(i);
                walks[i] = {key.bytes + 3, uint32_t(root_index(key.family, key.bytes)), uint16_t(i),
                            defaults_[raw(key.family)]};
                __builtin_prefetch(&words_[walks[i].index]);
            }
            finish(std::span{walks}.first(hops.size()), hops);
        }

    private:
        friend class PrefixTrie;
        struct Walk {
            const uint8_t* rest;
            uint32_t index;
            uint16_t number;
            HopId by_default;
        };

        void finish(std::span<Walk> walks, std::span<HopId> hops) const;
        [[nodiscard]] Word read(size_t index) const {
            return std::atomic_ref{words_[index]}.load(std::memory_order_acquire);
        }

        Word* words_;
        std::array<HopId, 2> defaults_;
    };

    explicit PrefixTrie(ControlLoop& loop);
    ~PrefixTrie();

    [[nodiscard]] Reader reader() const {
        Reader reader;
        reader.words_ = words_;
        reader.defaults_ = {defaults_[0].load(std::memory_order_acquire),
                            defaults_[1].load(std::memory_order_acquire)};
        return reader;
    }

    // Adds a prefix, which has no host bits, or changes its hop. If nodes run out, it throws a SetupError and
    // changes nothing.
    void insert(const inet::Prefix& prefix, HopId hop);
    // Gives the addresses of a prefix in the trie to another hop of the same length or, to erase it, to the
    // next shorter prefix that covers it: length 0 if none does.
    void hand_over(const inet::Prefix& prefix, uint8_t heir_length, HopId heir);
    // Erases everything, and waits until no reader can have an old answer.
    void clear();

    // Those in the trie, and those that wait for readers to leave them.
    [[nodiscard]] size_t nodes_in_use() const { return nodes_made_ - free_nodes_->size(); }

private:
    static size_t root_index(inet::Family family, const uint8_t* address) {
        return raw(family) * root_words + (load<BigEndian<uint32_t>>(address).get() >> 8);
    }
    static size_t child_index(Word node, uint8_t byte) { return size_t{Word(node << 8)} + byte; }

    void write_below(size_t index, unsigned depth, const inet::Prefix& prefix, Word leaf);
    void paint(size_t first, size_t count, uint8_t up_to_length, Word leaf);
    void expand(size_t index);
    void collapse(size_t index, unsigned depth);
    void publish(size_t index, Word word) {
        std::atomic_ref{words_[index]}.store(word, std::memory_order_release);
    }

    Word* words_;
    // Kept apart, because a default route would fill the whole root.
    std::array<std::atomic<HopId>, 2> defaults_{};
    alignas(cache_line) ControlLoop& loop_;
    size_t nodes_made_ = 0;
    std::shared_ptr<std::vector<Word>> free_nodes_ = std::make_shared<std::vector<Word>>();
};

}  // namespace ipath::router
