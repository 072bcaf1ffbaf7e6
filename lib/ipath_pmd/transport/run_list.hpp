#pragma once

#include "ipath/core/pinned.hpp"

namespace ipath {

// An object's place in the RunList with the same Tag.
template <class Tag>
class Listed : Pinned {
public:
    [[nodiscard]] bool is_listed() const { return next_ != this; }
    void unlist() {
        previous_->next_ = next_;
        next_->previous_ = previous_;
        previous_ = next_ = this;
    }

private:
    template <class, class>
    friend class RunList;
    Listed* previous_ = this;
    Listed* next_ = this;
};

// The objects that have work of one kind, oldest first. Idle ones cost it nothing.
template <class Node, class Tag>
class RunList {
public:
    [[nodiscard]] bool empty() const { return !ends_.is_listed(); }

    // One that is already there keeps its place.
    void add(Listed<Tag>& node) {
        if (node.is_listed()) return;
        node.previous_ = ends_.previous_;
        node.next_ = &ends_;
        ends_.previous_ = ends_.previous_->next_ = &node;
    }

    // Visits each once. The visitor may unlist the one that it is given, and add it again.
    template <class Visit>
    void for_each(Visit visit) {
        const Listed<Tag>* last = ends_.previous_;
        for (Listed<Tag>*node = &ends_, *next = ends_.next_; node != last;) {
            node = next;
            next = node->next_;
            visit(static_cast<Node&>(*node));
        }
    }

private:
    Listed<Tag> ends_;
};

}  // namespace ipath
