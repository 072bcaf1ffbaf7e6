#include "ipath/rdmacm/ib_cm/lookups.hpp"

#include "ipath/core/error.hpp"

namespace rdmacm::ib_cm {

class Lookups::Pending final : public PendingLookup {
public:
    Pending(Lookups& lookups, const ipath::cm::SidrReq& request, const ipath::MadAddress& from, Asker asker)
        : owner_{lookups.post_.owner.lock()},
          lookups_{lookups},
          request_{request},
          from_{from},
          asker_{asker} {}
    ~Pending() override {
        if (asker_) send({.status = LookupStatus::rejected});
    }

    void reply(const LookupReply& reply) override {
        if (!asker_) throw ipath::SetupError{"the request has been answered"};
        send(reply);
    }

private:
    void send(const LookupReply& reply) {
        lookups_.post_.agent->send(make_sidr_rep(request_, reply), from_);
        lookups_.unanswered_.erase(*std::exchange(asker_, std::nullopt));
    }

    std::shared_ptr<void> owner_;
    Lookups& lookups_;
    ipath::cm::SidrReq request_;
    ipath::MadAddress from_;
    std::optional<Asker> asker_;
};

ipath::Subscription Lookups::start(const LookupRequest& request, Answer answer) {
    const CommId id = post_.new_id(queries_);
    const Mad mad = make_sidr_req(id, request);
    const auto expired = [this, id] {
        post_.trouble.add(Trouble::timeouts);
        finish(id, std::nullopt);
    };
    Query& query = queries_.try_emplace(id, post_, post_.address_of(request.path), expired).first->second;
    query.answer = std::move(answer);
    query.repeater.send_until_answered(mad, request.patience, request.path.packet_lifetime);
    return ipath::Subscription{[this, id, owner = post_.owner.lock()] { queries_.erase(id); }};
}

// The entry stays until its subscription ends, so that its ID is not given out again.
void Lookups::finish(CommId id, const std::optional<LookupReply>& reply) {
    const auto query = queries_.find(id);
    if (query == queries_.end() || !query->second.answer) return post_.trouble.add(Trouble::duplicates);
    query->second.repeater.stop();
    std::exchange(query->second.answer, nullptr)(reply);
}

void Lookups::on_reply(const ipath::cm::SidrRep& reply) { finish(reply.request.get(), read_sidr_rep(reply)); }

void Lookups::on_request(const ipath::cm::SidrReq& request, const ipath::MadAddress& from) {
    const auto refuse = [&](LookupStatus status) {
        post_.trouble.add(Trouble::requests_refused);
        post_.agent->send(make_sidr_rep(request, {.status = status}), from);
    };
    const auto listener = post_.listeners.find(request.service_id.get());
    if (listener == post_.listeners.end() || !listener->second.look_up ||
        !post_.arrived_in(request.pkey.get(), from))
        return refuse(LookupStatus::unsupported);
    if (unanswered_.size() >= IbCm::max_connections) return refuse(LookupStatus::no_qp);

    const ipath::GlobalRoute global = from.global.value_or(ipath::GlobalRoute{});
    const Asker asker{from.lid, global.dgid, request.request.get()};
    if (!unanswered_.insert(asker).second) return post_.trouble.add(Trouble::duplicates);
    const LookupRequest asked{.service_id = request.service_id.get(),
                              .path = {.address = {.dlid = from.lid, .sl = from.sl, .global = from.global},
                                       .sgid = global.sgid,
                                       .dgid = global.dgid,
                                       .pkey = request.pkey.get()},
                              .private_data = request.private_data};
    // A copy, as it may stop listening.
    std::function{listener->second.look_up}(std::make_unique<Pending>(*this, request, from, asker), asked);
}

}  // namespace rdmacm::ib_cm
