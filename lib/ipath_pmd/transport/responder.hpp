#pragma once

#include "ipath/ipath_pmd/transport/acknowledgement.hpp"
#include "ipath/ipath_pmd/transport/qp_attributes.hpp"
#include "ipath/ipath_pmd/transport/requester.hpp"

namespace ipath {

// Where a packet stands in a send or a write.
struct Position {
    explicit constexpr Position(Operation operation)
        : is_send{operation <= Operation::send_only_immediate},
          is_write{!is_send && operation <= Operation::write_only_immediate} {
        if (!is_send && !is_write) return;
        const auto as_send = Operation(raw(operation) % raw(Operation::write_first));
        first = as_send == Operation::send_first || as_send >= Operation::send_only;
        last = as_send >= Operation::send_last;
        has_immediate =
            as_send == Operation::send_last_immediate || as_send == Operation::send_only_immediate;
    }
    explicit constexpr Position(const PacketView& packet) : Position{operation_of(packet.bth.opcode)} {}

    bool is_send;
    bool is_write;
    bool first = true;
    bool last = true;
    bool has_immediate = false;
};

// The half of a QP that hears requests and answers them, IBA 9.7 and 9.8. Its calls are made inside the gate.
//
// It keeps the sequence and does RDMA. Where a send goes is its owner's business: after admit(), the owner
// calls one of accept(), not_ready(), refuse() and fetch().
class Responder {
public:
    // `credited` is the receive queue whose depth acknowledgements tell, if any.
    Responder(Qp& qp, const ReceiveQueue* credited) : qp_{qp}, credited_{credited} {}

    [[nodiscard]] Psn expected() const { return expected_; }
    // The bytes of this message that came before the admitted packet.
    [[nodiscard]] uint32_t offset() const { return offset_; }

    void start_at(Psn psn) { expected_ = psn; }
    void allow_fetches(uint8_t count);

    // Whether it is the next packet, with a fitting opcode and size. If not, it has been dealt with.
    bool admit(const PacketView& packet);
    void accept(const PacketView& packet);
    void not_ready();
    // On RC, this sends the NAK and ends the connection. On UC, it only drops the message.
    void refuse(uint8_t nak);
    // Places a write's payload, or refuses it and returns false.
    bool write(const PacketView& packet);
    // A read or an atomic.
    void fetch(const PacketView& packet);

    // Accepts a whole send that matched the QP's usual headers.
    void accept_usual(uint32_t messages = 1) {
        expected_ = expected_ + messages;
        messages_ += messages;
        if (!owes_) [[unlikely]]
            owe(syndrome::ack);
    }

    // One acknowledgement stands for all the packets since the last visit.
    Visit respond(RingWriter& ring);
    // Gives up what it owes, but for the NAK that ended the connection.
    void halt();
    // Gives up that too.
    void abandon();
    void reset();

private:
    enum class Message : uint8_t { none, send, write };

    // A read or an atomic, kept so that a duplicate can be answered again.
    struct Answer {
        Psn first;
        Psn next;
        uint32_t packets;
        uint32_t message;
        uint64_t address_or_result;
        uint32_t key;
        uint32_t left;
        bool is_read;
        bool pending;
        bool begun;
        bool answered;
    };

    [[nodiscard]] bool is_well_formed(const PacketView& packet) const;
    [[nodiscard]] bool permits(unsigned access, uint32_t key, uint64_t address, uint64_t length);
    [[nodiscard]] Answer& answer(uint32_t index) const { return answers_[index % max_rd_atomic]; }
    [[nodiscard]] Aeth aeth(uint8_t code, uint32_t message) const;
    void repeat(const PacketView& packet);
    void owe(uint8_t code);
    bool send_answer(RingWriter& ring, Answer& answer);

    Psn expected_;
    uint32_t messages_ = 0;
    bool owes_ = false;
    uint8_t owed_ = syndrome::ack;
    bool complained_ = false;  // A NAK has been given for expected_.
    Message message_ = Message::none;
    uint32_t offset_ = 0;
    Qp& qp_;
    const ReceiveQueue* credited_;
    Reth target_{};  // Of the write under way.
    std::unique_ptr<Answer[]> answers_;
    uint32_t newest_ = 0;  // One past it.
    uint32_t cursor_ = 0;  // None before it is pending.
    uint8_t max_fetches_ = 0;
};

}  // namespace ipath
