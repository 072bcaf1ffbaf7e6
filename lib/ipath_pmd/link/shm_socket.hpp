#pragma once

#include <deque>
#include <string>

#include "ipath/core/control_loop.hpp"
#include "ipath/ipath_pmd/wire/types.hpp"

// Where the ends of an shm link meet: a unix socket that only its owner can open.
namespace ipath {

// Throws SetupError for a path that could never work.
void check_socket_path(const std::string& path);

// Listens at a path, and removes the socket when it ends.
class ShmListener : Pinned {
public:
    // Null if a live process listens there. The socket of a dead one is replaced. Throws SetupError.
    static std::unique_ptr<ShmListener> open(ControlLoop& loop, const std::string& path,
                                             std::function<void(FileDescriptor)> accepted);

    ShmListener(ControlLoop& loop, std::string path, FileDescriptor socket,
                std::function<void(FileDescriptor)> accepted);
    ~ShmListener();

private:
    std::string path_;
    FileDescriptor socket_;
    Subscription watch_;
};

// Invalid, with errno set, if nobody listens there.
FileDescriptor connect_to_listener(const std::string& path);

// A default GUID that is the same after a restart and that no other live user of the path has. Users of the
// same identity are told apart by seats, which are byte-range locks on the socket's folder and so leave
// nothing behind.
struct ShmSeat {
    static ShmSeat take(const std::string& path, const std::string& identity);

    Guid guid;
    FileDescriptor lock;
};

// Ordered messages, each with at most one descriptor. Sending never blocks.
class MessageSocket : Pinned {
public:
    // Either may destroy the socket.
    struct Events {
        std::function<void(Bytes message, const FileDescriptor& attached)> received;
        std::function<void()> closed;
    };

    MessageSocket(ControlLoop& loop, FileDescriptor socket, Events events);

    void send(std::vector<uint8_t> message, FileDescriptor attached = {});
    // Messages that the peer has no room for yet.
    [[nodiscard]] size_t backlog() const { return backlog_.size(); }

private:
    struct Queued {
        std::vector<uint8_t> message;
        FileDescriptor attached;
    };

    void flush();
    void service();
    void wait_for(ControlLoop::Wait wait);

    ControlLoop& loop_;
    FileDescriptor socket_;
    std::shared_ptr<Events> events_;
    std::deque<Queued> backlog_;
    std::optional<ControlLoop::Wait> waiting_for_;
    Subscription watch_;
};

}  // namespace ipath
