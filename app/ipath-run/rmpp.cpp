#include "rmpp.hpp"

#include <algorithm>

#include <infiniband/umad_sa.h>

#include "protocol.hpp"

namespace ipath::run {
namespace {

struct Segment {
    MadHeader header;
    RmppHeader rmpp;
};

// Payload lengths count the class's own header in every segment.
constexpr size_t full_payload = UMAD_LEN_RMPP_DATA;
constexpr uint32_t window = 64;

// Where a class's data starts; 0 if it has no RMPP.
size_t header_size_of(uint8_t management_class) {
    if (management_class == UMAD_CLASS_SUBN_ADM) return sizeof(Mad) - UMAD_LEN_SA_DATA;
    if (management_class >= UMAD_CLASS_VENDOR_RANGE2_START &&
        management_class <= UMAD_CLASS_VENDOR_RANGE2_END)
        return sizeof(Mad) - UMAD_LEN_VENDOR_DATA;
    return 0;
}

Mad blank_after(const Mad& model, size_t header_size, RmppType type, uint32_t number) {
    Mad mad{};
    std::memcpy(&mad, &model, header_size);
    mad.as<Segment>() = {model.header, {UMAD_RMPP_VERSION, type, RmppHeader::active_bit, 0, number, 0}};
    return mad;
}

}  // namespace

RmppType rmpp_type_of(const Mad& mad) {
    const auto& rmpp = mad.as<Segment>().rmpp;
    const bool active = header_size_of(mad.header.management_class) != 0 && rmpp.is_active();
    // A program that hands over a whole message need not fill in the type.
    return active ? std::max(rmpp.type, RmppType::data) : RmppType::none;
}

RmppSender::RmppSender(const Mad& first, Bytes message)
    : first_{first},
      header_size_{header_size_of(first.header.management_class)},
      data_{message.begin() + long(std::min(header_size_, message.size())), message.end()} {
    const size_t each = sizeof(Mad) - header_size_;
    segments_ = std::max<size_t>((data_.size() + each - 1) / each, 1);
}

std::vector<Mad> RmppSender::take_segments() {
    const size_t each = sizeof(Mad) - header_size_;
    const size_t padding = segments_ * each - data_.size();
    std::vector<Mad> segments;
    for (; sent_ < std::min(window_end_, segments_); ++sent_) {
        Mad& mad = segments.emplace_back(blank_after(first_, header_size_, RmppType::data, sent_ + 1));
        const Bytes rest = Bytes{data_}.subspan(sent_ * each);
        std::copy_n(rest.begin(), std::min(each, rest.size()), mad.data.end() - each);
        auto& rmpp = mad.as<Segment>().rmpp;
        if (sent_ == 0) {
            rmpp.time_flags |= RmppHeader::first_bit;
            rmpp.length_or_window = uint32_t(segments_ * full_payload - padding);
        }
        if (sent_ + 1 == segments_) {
            rmpp.time_flags |= RmppHeader::last_bit;
            rmpp.length_or_window = uint32_t(full_payload - padding);
        }
    }
    return segments;
}

bool RmppSender::on_ack(const Mad& ack) {
    const uint32_t number = ack.as<Segment>().rmpp.segment.get();
    if (number <= acknowledged_ || number > std::min(window_end_, segments_)) return false;
    acknowledged_ = number;
    sent_ = std::max(sent_, number);
    window_end_ = std::max(window_end_, ack.as<Segment>().rmpp.length_or_window.get());
    return true;
}

std::optional<Mad> RmppReceiver::on_segment(const Mad& mad) {
    const auto& rmpp = mad.as<Segment>().rmpp;
    const size_t header_size = header_size_of(mad.header.management_class);
    const uint32_t number = rmpp.segment.get();

    if (number == received_ + 1 && !finished_ && message_.size() < max_transfer) {
        finished_ = (rmpp.time_flags & RmppHeader::last_bit) != 0;
        const size_t payload = finished_ ? rmpp.length_or_window.get() : full_payload;
        const size_t end = std::clamp(sizeof(Segment) + payload, header_size, sizeof(Mad));
        const Bytes bytes = bytes_of(mad).first(end).subspan(received_++ == 0 ? 0 : header_size);
        message_.insert(message_.end(), bytes.begin(), bytes.end());
        if (!finished_ && number < window_end_) return std::nullopt;
        window_end_ = finished_ ? number : number + window;
    } else if (number > received_) {
        return std::nullopt;  // The sender will time out and go back.
    }
    Mad ack = blank_after(mad, header_size, RmppType::ack, received_);
    ack.header.method ^= MadHeader::response_bit;
    ack.as<Segment>().rmpp.length_or_window = window_end_;
    return ack;
}

}  // namespace ipath::run
