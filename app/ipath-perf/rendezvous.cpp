#include "rendezvous.hpp"

#include <memory>

#include <netdb.h>
#include <sys/socket.h>

#include "ipath/core/error.hpp"
#include "ipath/core/log.hpp"

namespace ipath::perf {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses look_up(const std::string& place) {
    const size_t colon = place.rfind(':');
    if (colon == std::string::npos) throw SetupError{place + " has no port", "write HOST:PORT"};
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int code = getaddrinfo(place.substr(0, colon).c_str(), &place[colon + 1], &hints, &found))
        throw SetupError{fmt::format("cannot find {}: {}", place, gai_strerror(code)), "write HOST:PORT"};
    return {found, freeaddrinfo};
}

}  // namespace

Rendezvous Rendezvous::accept(const std::string& place) {
    const Addresses address = look_up(place);
    const FileDescriptor listener{socket(address->ai_family, SOCK_STREAM, 0)};
    const int yes = 1;
    setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    if (bind(listener.get(), address->ai_addr, address->ai_addrlen) != 0 || listen(listener.get(), 1) != 0)
        throw SetupError::from_errno(errno, "listen at " + place,
                                     "use an address of this host and a free port");

    std::array<char, NI_MAXSERV> port{};
    getsockname(listener.get(), address->ai_addr, &address->ai_addrlen);
    getnameinfo(address->ai_addr, address->ai_addrlen, nullptr, 0, port.data(), port.size(), NI_NUMERICSERV);
    log::info("waiting for a client on port {}", port.data());
    return Rendezvous{FileDescriptor{::accept(listener.get(), nullptr, nullptr)}};
}

Rendezvous Rendezvous::connect(const std::string& place) {
    const Addresses address = look_up(place);
    FileDescriptor client{socket(address->ai_family, SOCK_STREAM, 0)};
    if (::connect(client.get(), address->ai_addr, address->ai_addrlen) != 0)
        throw SetupError::from_errno(errno, "connect to " + place,
                                     "start the other end first, with --listen");
    return Rendezvous{std::move(client)};
}

void Rendezvous::send(Bytes message) const {
    if (::send(fd(), message.data(), message.size(), MSG_NOSIGNAL) != ssize_t(message.size()))
        throw SetupError{"the other end has gone", "see its output"};
}

void Rendezvous::receive(MutableBytes message) const {
    if (recv(fd(), message.data(), message.size(), MSG_WAITALL) != ssize_t(message.size()))
        throw SetupError{"the other end has gone", "see its output"};
}

}  // namespace ipath::perf
