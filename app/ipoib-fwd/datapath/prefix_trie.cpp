#include "datapath/prefix_trie.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <sys/mman.h>

#include "ipath/core/error.hpp"

namespace ipath::router {
namespace {

constexpr unsigned root_bits = 24;
constexpr size_t nodes_for_longest_prefix = (128 - root_bits) / 8;
constexpr size_t reserved_bytes = 4 * ((size_t{2} << root_bits) + (PrefixTrie::max_nodes << 8));

constexpr uint32_t leaf_of(uint8_t length, HopId hop) { return length == 0 ? 0 : length << 16 | raw(hop); }
// For a node, this is longer than any prefix.
constexpr uint32_t length_of(uint32_t word) { return word >> 16; }

}  // namespace

// With no branch on a word: how deep an address lies cannot be predicted.
void PrefixTrie::Reader::finish(std::span<Walk> walks, std::span<HopId> hops) const {
    const Reader trie = *this;  // A copy stays in registers.
    while (!walks.empty()) {
        size_t deeper = 0;
        for (const Walk walk : walks) {
            const Word word = trie.read(walk.index);
            const Word if_none = -Word{word == 0};
            const Word if_node = -Word{(word & node_flag) != 0};
            hops[walk.number] = HopId(word | (raw(walk.by_default) & if_none));
            // A walk that has ended may be at the end of its address.
            const uint8_t byte = *(walk.rest - 1 + (if_node & 1));
            const auto index = uint32_t((child_index(word, byte) & if_node) | (walk.index & ~if_node));
            __builtin_prefetch(&trie.words_[index]);
            walks[deeper] = {walk.rest + 1, index, walk.number, walk.by_default};
            deeper += if_node & 1;
        }
        walks = walks.first(deeper);
    }
}

PrefixTrie::PrefixTrie(ControlLoop& loop)
    : words_{static_cast<Word*>(mmap(nullptr, reserved_bytes, PROT_READ | PROT_WRITE,
                                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))},
      loop_{loop} {
    if (words_ == MAP_FAILED)
        throw SetupError::from_errno(errno, "reserve address space for the route table",
                                     "raise ulimit -v, or allow overcommit (vm.overcommit_memory)");
    madvise(words_, reserved_bytes, MADV_HUGEPAGE);
}

PrefixTrie::~PrefixTrie() { munmap(words_, reserved_bytes); }

void PrefixTrie::insert(const inet::Prefix& prefix, HopId hop) {
    if (prefix.length > root_bits && nodes_in_use() + nodes_for_longest_prefix > max_nodes)
        throw SetupError{fmt::format("the route table's {} nodes are all in use", max_nodes),
                         "aggregate long prefixes", ENOSPC};
    hand_over(prefix, prefix.length, hop);
}

void PrefixTrie::hand_over(const inet::Prefix& prefix, uint8_t heir_length, HopId heir) {
    const inet::Family family = prefix.address.family();
    if (prefix.length == 0)
        defaults_.at(raw(family)).store(heir, std::memory_order_release);
    else
        write_below(root_index(family, prefix.address.wire().data()), root_bits, prefix,
                    leaf_of(heir_length, heir));
}

void PrefixTrie::clear() {
    for (auto& hop : defaults_) hop = HopId::none;
    madvise(words_, reserved_bytes, MADV_DONTNEED);  // They read as zeros again.
    loop_.readers().synchronize();
    nodes_made_ = 0;
    free_nodes_->clear();
}

// `index` is the word that the first `depth` bits of the prefix lead to.
void PrefixTrie::write_below(size_t index, unsigned depth, const inet::Prefix& prefix, Word leaf) {
    if (prefix.length <= depth) {
        paint(index, size_t{1} << (depth - prefix.length), prefix.length, leaf);
        return;
    }
    if ((words_[index] & node_flag) == 0) expand(index);
    write_below(child_index(words_[index], prefix.address.wire()[depth / 8]), depth + 8, prefix, leaf);
    if (length_of(leaf) <= depth) collapse(index, depth);
}

void PrefixTrie::paint(size_t first, size_t count, uint8_t up_to_length, Word leaf) {
    for (size_t index = first; index < first + count; ++index) {
        const Word word = words_[index];
        if (length_of(word) <= up_to_length)
            publish(index, leaf);
        else if ((word & node_flag) != 0)
            paint(child_index(word, 0), node_words, up_to_length, leaf);
    }
}

void PrefixTrie::expand(size_t index) {
    Word node = node_flag | Word(2 * root_words / node_words + nodes_made_);
    if (free_nodes_->empty()) {
        ++nodes_made_;
    } else {
        node = free_nodes_->back();
        free_nodes_->pop_back();
    }
    std::fill_n(&words_[child_index(node, 0)], node_words, words_[index]);
    publish(index, node);
}

// A node that holds no prefix of its own has the same leaf in every word.
void PrefixTrie::collapse(size_t index, unsigned depth) {
    const Word node = words_[index];
    const Word* children = &words_[child_index(node, 0)];
    if (std::any_of(children, children + node_words, [&](Word word) { return length_of(word) > depth; }))
        return;
    publish(index, children[0]);
    loop_.retire(std::make_shared<Subscription>([free = free_nodes_, node] { free->push_back(node); }));
}

}  // namespace ipath::router
