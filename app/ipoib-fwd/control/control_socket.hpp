#pragma once

#include <list>

#include "ipath/core/control_loop.hpp"

namespace ipath::router {

// A unix stream socket that only its owner can open. A client sends one line, and reads until it is closed.
class ControlSocket : Pinned {
public:
    static constexpr size_t max_clients = 32;
    static constexpr size_t max_request = 16 << 10;
    static constexpr Duration request_timeout = 10s;

    // Gives the next part of an answer, or nothing at its end. It is called as the client makes room.
    using Answer = std::function<std::string()>;
    using Handler = std::function<Answer(std::string_view request)>;

    // Takes the place of a socket that nobody listens on. Throws a SetupError.
    ControlSocket(ControlLoop& loop, std::string path, Handler handler);
    ~ControlSocket();

    [[nodiscard]] const std::string& path() const { return path_; }

    // For clients. It is not valid, with errno set, if nobody can be reached there.
    static FileDescriptor connect(const std::string& path);

private:
    struct Client {
        FileDescriptor socket;
        std::string buffer;  // The request so far, and then what is left of the answer's part.
        Answer answer;
        std::unique_ptr<Timer> deadline;
        Subscription watch;
    };
    using Clients = std::list<Client>;

    void accept();
    void read(Clients::iterator client);
    void write(Clients::iterator client);

    ControlLoop& loop_;
    std::string path_;
    Handler handler_;
    FileDescriptor listener_;
    Subscription watch_;
    Clients clients_;
};

}  // namespace ipath::router
