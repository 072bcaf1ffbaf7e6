#pragma once

#include "ipath/rdmacm/parameters.hpp"

// The IP addresses at the front of a request's private data: IBA annex A11, or SDP's Hello (annex A4).
namespace rdmacm::rdma_cm {

// `room` is the size of the message's field. Throws SetupError if the user's data does not fit, or for SDP is
// not a Hello, which the user supplies and whose addresses we fill in.
std::vector<uint8_t> add_ip_header(rdma_port_space space, const Address& source, const Address& destination,
                                   ipath::Bytes user_data, size_t room);

struct IpHeader {
    Address source;
    ipath::inet::IpAddress destination;
    ipath::Bytes user_data;
};
std::optional<IpHeader> read_ip_header(rdma_port_space space, ipath::Bytes private_data);

// Whether a Hello or a HelloAck is of the version that we know.
bool is_known_sdp(ipath::Bytes private_data);

}  // namespace rdmacm::rdma_cm
