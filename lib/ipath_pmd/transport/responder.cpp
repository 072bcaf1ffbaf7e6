#include "ipath/ipath_pmd/transport/responder.hpp"

#include "ipath/ipath_pmd/link/packet_copy.hpp"
#include "ipath/ipath_pmd/transport/engine.hpp"

namespace ipath {
namespace {

constexpr int packets_per_visit = 32;

uint64_t execute(Operation operation, const AtomicEth& request) {
    const std::atomic_ref word{*reinterpret_cast<uint64_t*>(bytes_at(request.address.get()))};
    if (operation == Operation::fetch_add) return word.fetch_add(request.swap_or_add.get());
    uint64_t original = request.compare.get();
    word.compare_exchange_strong(original, request.swap_or_add.get());
    return original;
}

}  // namespace

void Responder::allow_fetches(uint8_t count) {
    if (count > 0 && !answers_) answers_ = std::make_unique<Answer[]>(max_rd_atomic);
    max_fetches_ = count;
}

bool Responder::is_well_formed(const PacketView& packet) const {
    const Position position{packet};
    const size_t size = packet.payload.size();
    if (!position.is_send && !position.is_write) return message_ == Message::none && size == 0;
    const Message continued = position.is_send ? Message::send : Message::write;
    if (message_ != (position.first ? Message::none : continued)) return false;
    return position.last ? size <= qp_.mtu() && (position.first || size > 0) : size == qp_.mtu();
}

bool Responder::admit(const PacketView& packet) {
    const int32_t ahead = packet.bth.psn.get() - expected_;
    const bool first = Position{packet}.first;
    if (!qp_.is_reliable()) {
        // UC picks up again at the next message, IBA 9.8.2.
        if (ahead != 0 || first) message_ = Message::none;
        if (!first && message_ == Message::none)
            return qp_.engine().count(TransportReceiveDrop::out_of_sequence), false;
        expected_ = packet.bth.psn.get();
    } else if (ahead < 0) {
        return repeat(packet), false;
    } else if (ahead > 0) {
        qp_.engine().count(TransportReceiveDrop::out_of_sequence);
        if (std::exchange(complained_, true)) return false;
        qp_.engine().count(TransportEvent::rc_sequence_naks_sent);
        return owe(syndrome::sequence_error), false;
    }
    if (!is_well_formed(packet)) return refuse(syndrome::invalid_request), false;
    if (first) offset_ = 0;
    return true;
}

void Responder::accept(const PacketView& packet) {
    const Position position{packet};
    expected_ = expected_ + 1;
    offset_ += packet.payload.size();
    complained_ = false;
    message_ = position.last ? Message::none : position.is_send ? Message::send : Message::write;
    if (position.last) ++messages_;
    owe(syndrome::ack);
}

void Responder::not_ready() {
    qp_.engine().count(TransportReceiveDrop::no_receive_posted);
    if (!qp_.is_reliable()) return void(message_ = Message::none);
    qp_.engine().count(TransportEvent::rc_rnr_naks_sent);
    complained_ = true;
    owe(syndrome::not_ready | qp_.rnr_timer());
}

void Responder::refuse(uint8_t nak) {
    const bool invalid = nak == syndrome::invalid_request;
    qp_.engine().count(invalid ? TransportReceiveDrop::invalid_request : TransportReceiveDrop::access_denied);
    message_ = Message::none;
    if (!qp_.is_reliable()) return;
    owe(nak);
    if (nak == syndrome::operational_error) return qp_.fail();
    qp_.fail(Qp::bit(invalid ? IBV_EVENT_QP_REQ_ERR : IBV_EVENT_QP_ACCESS_ERR));
}

// If not, it has been refused.
bool Responder::permits(unsigned access, uint32_t key, uint64_t address, uint64_t length) {
    if ((qp_.access() & access) == 0 || length > max_message) return refuse(syndrome::invalid_request), false;
    if (!qp_.regions().allows(key, address, length, access)) return refuse(syndrome::access_error), false;
    return true;
}

bool Responder::write(const PacketView& packet) {
    const Position position{packet};
    if (position.first) target_ = packet.extension<Reth>();
    const uint64_t address = target_.address.get() + offset_;
    const uint32_t left = target_.length.get() - offset_;
    const size_t size = packet.payload.size();
    if (position.last ? size != left : size >= left) return refuse(syndrome::invalid_request), false;
    if (!permits(IBV_ACCESS_REMOTE_WRITE, target_.rkey.get(), address, left)) return false;
    if (size > 0) copy_payload(bytes_at(address), packet.payload.data(), size);
    return true;
}

void Responder::fetch(const PacketView& packet) {
    if (max_fetches_ == 0) return refuse(syndrome::invalid_request);
    if (const Answer& oldest = answer(newest_ - max_fetches_); oldest.pending && !oldest.answered)
        return refuse(syndrome::invalid_request);

    const Operation operation = operation_of(packet.bth.opcode);
    Answer added{
        .first = expected_, .next = expected_, .packets = 1, .message = messages_ + 1, .pending = true};
    if (operation == Operation::read_request) {
        const auto request = packet.extension<Reth>();
        added.is_read = true;
        added.address_or_result = request.address.get();
        added.key = request.rkey.get();
        added.left = request.length.get();
        if (!permits(IBV_ACCESS_REMOTE_READ, added.key, added.address_or_result, added.left)) return;
        added.packets = qp_.packets_for(added.left);
    } else {
        const auto request = packet.extension<AtomicEth>();
        if (request.address.get() % sizeof(uint64_t) != 0) return refuse(syndrome::invalid_request);
        if (!permits(IBV_ACCESS_REMOTE_ATOMIC, request.rkey.get(), request.address.get(), sizeof(uint64_t)))
            return;
        added.address_or_result = execute(operation, request);
    }

    if (newest_ - cursor_ == max_rd_atomic) ++cursor_;
    answer(newest_++) = added;
    expected_ = expected_ + added.packets;
    ++messages_;
    complained_ = owes_ = false;  // The answer acknowledges all before it.
    qp_.engine().wake_responder(qp_);
}

// A duplicate is never executed again, except that a read is read again, IBA 9.7.4.1.
void Responder::repeat(const PacketView& packet) {
    qp_.engine().count(TransportReceiveDrop::duplicate);
    if (const Position position{packet}; position.is_send || position.is_write) {
        if (!owes_) owe(syndrome::ack);
        return;
    }
    const Psn psn = packet.bth.psn.get();
    const bool is_read = operation_of(packet.bth.opcode) == Operation::read_request;
    for (uint32_t age = 1; answers_ && age <= max_rd_atomic; ++age) {
        Answer& old = answer(newest_ - age);
        const auto skipped = uint32_t(psn - old.first);
        if (skipped >= old.packets) continue;
        if (old.is_read != is_read) return;
        if (is_read) {
            const auto request = packet.extension<Reth>();
            if (qp_.packets_for(request.length.get()) > old.packets - skipped) return;
            old.address_or_result = request.address.get();
            old.key = request.rkey.get();
            old.left = request.length.get();
        }
        old.next = psn;
        old.pending = true;
        old.begun = false;
        if (age > newest_ - cursor_) cursor_ = newest_ - age;
        return qp_.engine().wake_responder(qp_);
    }
}

void Responder::owe(uint8_t code) {
    if (!qp_.is_reliable()) return;
    owes_ = true;
    owed_ = code;
    qp_.engine().wake_responder(qp_);
}

Aeth Responder::aeth(uint8_t code, uint32_t message) const {
    if (code == syndrome::ack)
        code = credited_ == nullptr ? syndrome::no_credit_count : syndrome::credit_code(credited_->size());
    return {code, message};
}

Visit Responder::respond(RingWriter& ring) {
    int sent = 0;
    const auto unfinished = [&] { return sent == 0 ? Visit::blocked : Visit::paused; };
    while (cursor_ != newest_) {
        if (Answer& next = answer(cursor_); !next.pending) {
            ++cursor_;
        } else if (sent == packets_per_visit || !send_answer(ring, next)) {
            return unfinished();
        } else {
            ++sent;
        }
    }
    if (!owes_) return Visit::finished;

    const HeaderTemplate& headers = qp_.route().headers;
    uint8_t* at = ring.push(headers.packet_size(sizeof(Aeth)));
    if (at == nullptr) return unfinished();
    const Psn psn = owed_ == syndrome::ack ? expected_ + UINT32_MAX : expected_;
    store(headers.stamp(at, opcode_of(Service::rc, Operation::acknowledge), psn, sizeof(Aeth)),
          aeth(owed_, messages_));
    owes_ = false;
    return Visit::finished;
}

// False if the ring is full.
bool Responder::send_answer(RingWriter& ring, Answer& answer) {
    if (answer.is_read &&
        !qp_.regions().allows(answer.key, answer.address_or_result, answer.left, IBV_ACCESS_REMOTE_READ)) {
        // A late duplicate may name a region that has rightly gone.
        answer.pending = false;
        if (answer.answered) return true;
        expected_ = answer.next;
        cursor_ = newest_;
        return refuse(syndrome::access_error), true;
    }

    using enum Operation;
    const uint32_t size = std::min(answer.left, qp_.mtu());
    const bool last = size == answer.left;
    const Operation operation = !answer.is_read ? atomic_acknowledge
                                : answer.begun  ? (last ? read_response_last : read_response_middle)
                                                : (last ? read_response_only : read_response_first);
    const uint32_t aeth_size = operation == read_response_middle ? 0 : sizeof(Aeth);
    const uint32_t rest = aeth_size + (answer.is_read ? size : sizeof(AtomicAckEth));
    const HeaderTemplate& headers = qp_.route().headers;
    uint8_t* at = ring.push(headers.packet_size(rest));
    if (at == nullptr) return false;

    at = headers.stamp(at, opcode_of(Service::rc, operation), answer.next, rest);
    if (aeth_size > 0) store(at, aeth(syndrome::ack, answer.message));
    if (!answer.is_read) {
        store(at + aeth_size, AtomicAckEth{answer.address_or_result});
    } else if (size > 0) {
        copy_payload(at + aeth_size, bytes_at(answer.address_or_result), size);
        answer.address_or_result += size;
        answer.left -= size;
    }
    answer.next = answer.next + 1;
    answer.begun = true;
    answer.pending = !last;
    answer.answered |= last;
    return true;
}

void Responder::halt() {
    if (!owes_ || owed_ <= syndrome::sequence_error) abandon();
}

void Responder::abandon() {
    for (; cursor_ != newest_; ++cursor_) answer(cursor_).pending = false;
    owes_ = false;
    qp_.Listed<Responding>::unlist();
}

void Responder::reset() {
    abandon();
    if (answers_) std::fill_n(answers_.get(), std::min<uint32_t>(newest_, max_rd_atomic), Answer{});
    newest_ = cursor_ = messages_ = 0;
    complained_ = false;
    message_ = Message::none;
}

}  // namespace ipath
