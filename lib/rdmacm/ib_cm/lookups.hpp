#pragma once

#include <set>

#include "ipath/rdmacm/ib_cm/post.hpp"

namespace rdmacm::ib_cm {

// Both sides of service ID resolution, IBA 12.11.
class Lookups : ipath::Pinned {
public:
    using Answer = std::function<void(const std::optional<LookupReply>&)>;

    explicit Lookups(Post& post) : post_{post} {}

    ipath::Subscription start(const LookupRequest& request, Answer answer);
    void on_request(const ipath::cm::SidrReq& request, const ipath::MadAddress& from);
    void on_reply(const ipath::cm::SidrRep& reply);

private:
    class Pending;
    struct Query {
        Query(Post& post, const ipath::MadAddress& to, std::function<void()> expired)
            : repeater{post, to, std::move(expired)} {}
        Repeater repeater;
        Answer answer;
    };
    using Asker = std::tuple<ipath::Lid, ipath::Gid, CommId>;

    void finish(CommId id, const std::optional<LookupReply>& reply);

    Post& post_;
    std::map<CommId, Query> queries_;
    std::set<Asker> unanswered_;
};

}  // namespace rdmacm::ib_cm
