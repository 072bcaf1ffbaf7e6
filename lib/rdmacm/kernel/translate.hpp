#pragma once

#include "ipath/rdmacm/parameters.hpp"

// Between our values and librdmacm's.
namespace rdmacm::kernel {

class SocketAddress {
public:
    explicit SocketAddress(const Address& address);
    sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }

private:
    sockaddr_storage storage_{};
};

Address read_address(const sockaddr& address);
// The link= of the port that the id is bound to.
std::string link_of(const rdma_cm_id& id);

// Throws a SetupError if there is more than any transport can carry.
uint8_t size_of(ipath::Bytes private_data);
// It points into `parameters`.
rdma_conn_param to_conn_param(const ConnParam& parameters);
// The context of a join is the address of its group.
EventData read_event(const rdma_cm_event& event);

ibv_path_data to_path_data(const Path& path, uint64_t service_id);

}  // namespace rdmacm::kernel
