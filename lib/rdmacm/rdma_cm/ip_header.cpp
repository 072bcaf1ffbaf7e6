#include "ipath/rdmacm/rdma_cm/ip_header.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "ipath/core/error.hpp"

namespace rdmacm::rdma_cm {
namespace {

using ipath::Bytes;
using ipath::inet::IpAddress;

// Where each field is. An IPv4 address follows twelve zero bytes.
struct Layout {
    size_t version;
    size_t ip_version;  // In the top four bits.
    size_t port;
    size_t source;
    size_t destination;
    size_t size;
};
constexpr Layout rdma_ip{0, 1, 2, 4, 20, 36};
constexpr Layout sdp_hello{16, 17, 28, 32, 48, 64};
constexpr uint8_t sdp_major_version = 2;

}  // namespace

bool is_known_sdp(Bytes private_data) {
    return private_data.size() > sdp_hello.version &&
           private_data[sdp_hello.version] >> 4 == sdp_major_version;
}

std::vector<uint8_t> add_ip_header(rdma_port_space space, const Address& source, const Address& destination,
                                   Bytes user_data, size_t room) {
    const bool sdp = space == port_space_sdp;
    const Layout& at = sdp ? sdp_hello : rdma_ip;
    const size_t offset = sdp ? 0 : at.size;
    if (user_data.size() > room - offset)
        throw ipath::SetupError{fmt::format("{} bytes of private data", user_data.size()),
                                fmt::format("this request holds {}", room - offset)};
    if (sdp && !is_known_sdp(user_data))
        throw ipath::SetupError{"the private data is not an SDP Hello", "give one of major version 2"};

    std::vector<uint8_t> data(room);
    std::ranges::copy(user_data, &data[offset]);
    data[at.ip_version] = (source.ip.is_v4() ? 4 : 6) << 4 | (data[at.ip_version] & 0xf);
    ipath::store(&data[at.port], ipath::BigEndian{source.port});
    for (const auto& [field, ip] :
         {std::pair{at.source, source.ip}, std::pair{at.destination, destination.ip}}) {
        std::fill_n(&data[field], sizeof ip, 0);
        std::ranges::copy(ip.wire(), &data[field + sizeof ip - ip.wire().size()]);
    }
    return data;
}

std::optional<IpHeader> read_ip_header(rdma_port_space space, Bytes private_data) {
    const bool sdp = space == port_space_sdp;
    const Layout& at = sdp ? sdp_hello : rdma_ip;
    if (private_data.size() < at.size || (sdp ? !is_known_sdp(private_data) : private_data[at.version] != 0))
        return std::nullopt;
    const int ip_version = private_data[at.ip_version] >> 4;
    if (ip_version != 4 && ip_version != 6) return std::nullopt;
    const auto address = [&](size_t field) {
        return ip_version == 4 ? IpAddress::from_v4(&private_data[field + 12])
                               : IpAddress::from_v6(&private_data[field]);
    };
    return IpHeader{
        {address(at.source), ipath::load<ipath::BigEndian<uint16_t>>(&private_data[at.port]).get()},
        address(at.destination),
        private_data.subspan(sdp ? 0 : at.size)};
}

}  // namespace rdmacm::rdma_cm
