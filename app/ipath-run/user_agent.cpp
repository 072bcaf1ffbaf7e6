#include "user_agent.hpp"

#include <infiniband/umad_types.h>

#include "ipath/ipath_pmd/verbs/umad_address.hpp"

namespace ipath::run {
namespace {

constexpr Duration ack_timeout = 2s;
// Long enough for a sender's retries, which also need their last ACK again.
constexpr Duration reassembly_lifetime = 10s;
constexpr size_t max_reassemblies = 1024;

std::vector<uint8_t> methods_in(const umad_reg_attr& registration) {
    std::vector<uint8_t> methods;
    for (uint8_t method = 0; method < 128; ++method)
        if ((registration.method_mask[method / 64] >> method % 64 & 1) != 0) methods.push_back(method);
    return methods;
}

}  // namespace

UserAgent::UserAgent(Port& port, const umad_reg_attr& registration, Deliver deliver)
    : port_{port},
      does_rmpp_{registration.rmpp_version != 0 && (registration.flags & UMAD_USER_RMPP) == 0},
      deliver_{std::move(deliver)},
      agent_{port.open_agent({registration.mgmt_class, registration.mgmt_class_version,
                              methods_in(registration), std::bind_front(&UserAgent::receive, this)})} {}

UserAgent::Key UserAgent::key_of(const Mad& mad, bool ours, Lid peer) {
    const uint64_t id = mad.header.transaction.get();
    return ours ? Key{true, uint32_t(id), Lid::none} : Key{false, id, peer};
}

void UserAgent::send(const ib_user_mad& envelope, Bytes message) {
    Mad mad{};
    std::memcpy(&mad, message.data(), std::min(message.size(), sizeof mad));
    const MadAddress to = verbs::from_umad(envelope.addr, port_.attributes());
    const bool segmented = does_rmpp_ && rmpp_type_of(mad) != RmppType::none;
    const bool awaits_response = envelope.timeout_ms != 0 && !mad.header.is_response();
    if (!segmented && !awaits_response) return agent_->send(mad, to);

    const Key key = key_of(mad, !mad.header.is_response(), to.lid);
    const auto [entry, added] = outgoing_.try_emplace(key, port_.loop(), [this, key] { on_timeout(key); });
    if (!added) return;  // A repeat of what is still under way.
    Outgoing& outgoing = entry->second;
    outgoing.envelope.assign(bytes_of(envelope).begin(), bytes_of(envelope).end());
    outgoing.mad = mad;
    outgoing.to = to;
    if (segmented) outgoing.rmpp.emplace(mad, message);
    outgoing.awaits_response = awaits_response;
    outgoing.timeout = awaits_response ? 1ms * envelope.timeout_ms : ack_timeout;
    outgoing.retries_left = segmented ? std::max(envelope.retries, 3U) : envelope.retries;
    incoming_.erase(key);
    transmit(outgoing);
}

void UserAgent::transmit(Outgoing& outgoing) {
    for (const Mad& mad : outgoing.rmpp ? outgoing.rmpp->take_segments() : std::vector{outgoing.mad})
        agent_->send(mad, outgoing.to);
    outgoing.timer.start(outgoing.timeout);
}

void UserAgent::on_timeout(const Key& key) {
    Outgoing& outgoing = outgoing_.at(key);
    if (outgoing.retries_left-- > 0) {
        if (outgoing.rmpp) outgoing.rmpp->go_back();
        return transmit(outgoing);
    }
    // As from the kernel: the request's own header, with the status.
    auto& envelope = *reinterpret_cast<ib_user_mad*>(outgoing.envelope.data());
    envelope.status = ETIMEDOUT;
    deliver_(envelope, bytes_of(outgoing.mad.header));
    outgoing_.erase(key);
}

void UserAgent::receive(const Mad& mad, const MadAddress& from) {
    const Key key = key_of(mad, mad.header.is_response(), from.lid);
    const RmppType type = does_rmpp_ ? rmpp_type_of(mad) : RmppType::none;
    if (type == RmppType::none) return complete(key, bytes_of(mad), from);
    if (type == RmppType::data) return receive_segment(key, mad, from);

    const auto entry = outgoing_.find(key);
    if (entry == outgoing_.end() || !entry->second.rmpp) return;
    Outgoing& outgoing = entry->second;
    if (type != RmppType::ack) {
        outgoing.retries_left = 0;
        return on_timeout(key);
    }
    if (outgoing.rmpp->on_ack(mad)) transmit(outgoing);
    if (outgoing.rmpp->finished() && !outgoing.awaits_response) outgoing_.erase(entry);
}

void UserAgent::receive_segment(const Key& key, const Mad& mad, const MadAddress& from) {
    if (incoming_.size() >= max_reassemblies && !incoming_.contains(key)) return;
    Incoming& incoming =
        incoming_.try_emplace(key, port_.loop(), [this, key] { incoming_.erase(key); }).first->second;
    incoming.timer.start(reassembly_lifetime);
    if (const auto request = outgoing_.find(key); request != outgoing_.end())
        request->second.timer.start(std::max(request->second.timeout, ack_timeout));

    const bool was_finished = incoming.rmpp.finished();
    if (const auto ack = incoming.rmpp.on_segment(mad)) agent_->send(*ack, from);
    if (incoming.rmpp.finished() && !was_finished) complete(key, incoming.rmpp.take_message(), from);
}

void UserAgent::complete(const Key& key, Bytes message, const MadAddress& from) {
    // A response that nobody is waiting for is dropped, unless the program does its own RMPP and so asks once
    // for many.
    const auto& mad = *reinterpret_cast<const Mad*>(message.data());
    const bool ours = std::get<bool>(key);
    if (ours && outgoing_.erase(key) == 0 && (does_rmpp_ || rmpp_type_of(mad) == RmppType::none)) return;
    deliver_(ib_user_mad{.addr = verbs::to_umad(from)}, message);
}

}  // namespace ipath::run
