#pragma once

#include "station.hpp"

// The other ends of rdma-core's example programs, as run with `-c 4` and otherwise their defaults.
// Each says "ready" when its peer may start, and throws if anything is not as that program would have it.
namespace rdmacm::test {

using ipath::inet::IpAddress;

void say(const std::string& line);

void ucmatose_server(Station& station, const IpAddress& own);
void ucmatose_client(Station& station, const IpAddress& server);
void udaddy_server(Station& station, const IpAddress& own);
void udaddy_client(Station& station, const IpAddress& server);
// The rest have one id each.
void rdma_server(Station& station, const IpAddress& own);
void rdma_client(Station& station, const IpAddress& server);
void mckey_receiver(Station& station, const IpAddress& group);
void mckey_sender(Station& station, const IpAddress& group);

}  // namespace rdmacm::test
