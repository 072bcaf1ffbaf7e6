#pragma once

#include <optional>
#include <vector>

#include "ipath/ipath_pmd/wire/sa.hpp"

// The reliable multi-packet protocol, IBA 13.6, with no I/O and no clock. A whole message is laid out as
// libibumad has it: the headers once, then all the data.
namespace ipath::run {

using RmppType = RmppHeader::Type;

// `none` unless the MAD's class has RMPP and the MAD uses it.
RmppType rmpp_type_of(const Mad& mad);

class RmppSender {
public:
    // `first` is the front of the message.
    RmppSender(const Mad& first, Bytes message);

    // The segments that the window now allows and that have not been sent.
    std::vector<Mad> take_segments();
    // Whether it brought news.
    bool on_ack(const Mad& ack);
    void go_back() { sent_ = acknowledged_; }
    [[nodiscard]] bool finished() const { return acknowledged_ == segments_; }

private:
    Mad first_;
    size_t header_size_;
    std::vector<uint8_t> data_;
    uint32_t segments_;
    uint32_t sent_ = 0;
    uint32_t acknowledged_ = 0;
    uint32_t window_end_ = 1;
};

class RmppReceiver {
public:
    // Gives the ACK to send, if one is due.
    std::optional<Mad> on_segment(const Mad& mad);
    [[nodiscard]] bool finished() const { return finished_; }
    std::vector<uint8_t> take_message() { return std::move(message_); }

private:
    std::vector<uint8_t> message_;
    uint32_t received_ = 0;
    uint32_t window_end_ = 1;
    bool finished_ = false;
};

}  // namespace ipath::run
