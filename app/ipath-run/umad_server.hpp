#pragma once

#include <list>

#include "ipath/ipath_pmd/link/shm_socket.hpp"
#include "ipath/ipath_pmd/port/soft_port.hpp"

#include "protocol.hpp"

namespace ipath::run {

// Serves one port to the stand-in, in a private folder.
class UmadServer : Pinned {
public:
    UmadServer(SoftPort& port, const std::string& folder);
    ~UmadServer();

private:
    class Connection;

    Reply answer(const Request& request, Connection& connection);
    [[nodiscard]] Reply describe() const;
    void follow_issm();

    SoftPort& port_;
    std::list<Connection> connections_;
    std::unique_ptr<ShmListener> listener_;
    FileDescriptor issm_events_;
    int issm_users_ = 0;
    std::unique_ptr<MadAgent> is_sm_;
    Subscription issm_watch_;
};

}  // namespace ipath::run
