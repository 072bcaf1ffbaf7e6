#include "control/control_socket.hpp"

#include <array>
#include <filesystem>

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "ipath/core/error.hpp"

namespace ipath::router {
namespace {

template <class Call>
bool at_path(Call call, const FileDescriptor& socket, const std::string& path) {
    sockaddr_un address{.sun_family = AF_UNIX};
    errno = ENAMETOOLONG;
    return path.copy(address.sun_path, sizeof address.sun_path - 1) == path.size() &&
           call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

bool must_wait(ssize_t result) { return result < 0 && (errno == EAGAIN || errno == EINTR); }

}  // namespace

FileDescriptor ControlSocket::connect(const std::string& path) {
    FileDescriptor client{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    return at_path(::connect, client, path) ? std::move(client) : FileDescriptor{};
}

ControlSocket::ControlSocket(ControlLoop& loop, std::string path, Handler handler)
    : loop_{loop},
      path_{std::move(path)},
      handler_{std::move(handler)},
      listener_{socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)} {
    std::error_code ignored;
    if (std::filesystem::is_socket(path_, ignored) && !connect(path_) && errno == ECONNREFUSED)
        unlink(path_.c_str());
    // The file takes the socket's mode as it is made, so it is never open to others.
    if (fchmod(listener_.get(), S_IRUSR | S_IWUSR) != 0 || !at_path(bind, listener_, path_) ||
        listen(listener_.get(), max_clients) != 0)
        throw SetupError::from_errno(
            errno, "make the control socket " + path_,
            "set socket under [control] to an unused path in a folder you can write");
    watch_ = loop_.watch(listener_.get(), [this] { accept(); });
}

ControlSocket::~ControlSocket() { unlink(path_.c_str()); }

void ControlSocket::accept() {
    FileDescriptor socket{accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)};
    if (!socket) return;
    if (clients_.size() == max_clients) clients_.pop_front();  // The oldest is the likeliest to be stuck.
    const auto client = clients_.insert(clients_.end(), Client{.socket = std::move(socket)});
    client->deadline = std::make_unique<Timer>(loop_, [this, client] { clients_.erase(client); });
    client->deadline->start(request_timeout);
    client->watch = loop_.watch(client->socket.get(), [this, client] { read(client); });
}

void ControlSocket::read(Clients::iterator client) {
    std::array<char, 4096> block;
    const ssize_t size = recv(client->socket.get(), block.data(), block.size(), 0);
    if (must_wait(size)) return;
    if (size <= 0 || client->buffer.size() + size > max_request) {
        clients_.erase(client);
        return;
    }
    const size_t end = client->buffer.append(block.data(), size).find('\n');
    if (end == std::string::npos) return;
    client->deadline->cancel();
    client->answer = handler_(std::exchange(client->buffer, {}).substr(0, end));
    client->watch.reset();
    client->watch = loop_.watch(
        client->socket.get(), [this, client] { write(client); }, ControlLoop::Wait::readable_or_writable);
}

void ControlSocket::write(Clients::iterator client) {
    std::string& part = client->buffer;
    if (part.empty()) part = client->answer();
    const ssize_t sent =
        part.empty() ? 0 : send(client->socket.get(), part.data(), part.size(), MSG_NOSIGNAL);
    if (sent > 0)
        part.erase(0, sent);
    else if (!must_wait(sent))
        clients_.erase(client);
}

}  // namespace ipath::router
