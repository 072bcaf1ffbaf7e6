#pragma once

#include <list>
#include <unordered_map>

#include <rte_random.h>

#include "ipath/rdmacm/ib_cm/connection_state.hpp"

namespace rdmacm::ib_cm {

// A port's connections: it makes them, and finds the one that each message is for.
class ConnectionTable : ipath::Pinned {
public:
    explicit ConnectionTable(Post& post) : post_{post} {}

    std::unique_ptr<Connection> connect(const ConnectRequest& request, Connection::Handler handler);
    void receive(const Mad& mad, const ipath::MadAddress& from);
    [[nodiscard]] size_t size() const { return connections_.size(); }

    // For the connections themselves.

    [[nodiscard]] Post& post() const { return post_; }
    [[nodiscard]] Guid ca_guid() const { return post_.port->attributes().node_guid; }

    // A peer's adapter GUID with its ID finds duplicates, and with its QPN, stale connections.
    template <class Number>
    ipath::Subscription index(Guid guid, Number number, ConnectionState& connection) {
        Index& all = by_remote_[which(number)];
        const auto [entry, added] = all.emplace(RemoteKey{guid, ipath::raw(number)}, &connection);
        // A rehash moves no key.
        return added ? ipath::Subscription{[&all, &kept = entry->first] { all.erase(RemoteKey{kept}); }}
                     : ipath::Subscription{};
    }
    template <class Number>
    [[nodiscard]] ConnectionState* find(Guid guid, Number number) const {
        const Index& all = by_remote_[which(number)];
        const auto entry = all.find({guid, ipath::raw(number)});
        return entry == all.end() ? nullptr : entry->second;
    }

    // Offers a connection that is only waiting out its timewait for eviction.
    ipath::Subscription linger(ConnectionState& connection);
    void erase(const ConnectionState& connection) { connections_.erase(connection.id()); }

private:
    using RemoteKey = std::pair<Guid, uint32_t>;
    // Peers choose the keys, so they must not be able to foresee which collide. Runs of 64 stay together.
    struct RemoteHash {
        size_t operator()(const RemoteKey& key) const {
            const auto run = __uint128_t{ipath::raw(key.first) ^ seeds[0]} * (key.second / 64 ^ seeds[1]);
            return uint32_t(run >> 48) + size_t{key.second % 64};
        }
        std::array<uint64_t, 2> seeds;
    };
    using Index = std::unordered_map<RemoteKey, ConnectionState*, RemoteHash>;
    static Index new_index() { return Index{0, RemoteHash{{rte_rand(), rte_rand()}}}; }
    // Apart, because timewait fills only the first.
    static size_t which(CommId /*id*/) { return 0; }
    static size_t which(ipath::Qpn /*qpn*/) { return 1; }

    template <class... Rest>
    std::unique_ptr<Connection> add(const ConnectRequest& request, const Rest&... rest);
    bool make_room();
    void on_req(const Mad& mad, const ipath::MadAddress& from);
    [[nodiscard]] std::optional<RejectReason> fault_in(const ConnectRequest& request,
                                                       const ipath::MadAddress& from) const;
    [[nodiscard]] ConnectionState* addressee_of(const Mad& mad) const;

    Post& post_;
    std::array<Index, 2> by_remote_{new_index(), new_index()};
    std::list<ConnectionState*> lingering_;
    std::unordered_map<CommId, std::unique_ptr<ConnectionState>> connections_;
};

}  // namespace rdmacm::ib_cm
