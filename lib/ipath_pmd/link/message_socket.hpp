#pragma once

#include <deque>

#include "ipath/core/bytes.hpp"
#include "ipath/core/control_loop.hpp"

namespace ipath {

// Ordered messages, each with at most one descriptor. Sending never blocks.
class MessageSocket : Pinned {
public:
    // Either may destroy the socket.
    struct Events {
        std::function<void(Bytes message, const FileDescriptor& attached)> received;
        std::function<void()> closed;
    };

    static constexpr size_t largest_message = 8192;

    MessageSocket(ControlLoop& loop, FileDescriptor socket, Events events);

    void send(std::vector<uint8_t> message, FileDescriptor attached = {});
    // Messages that the peer has no room for yet.
    [[nodiscard]] size_t backlog() const { return backlog_.size(); }
    [[nodiscard]] size_t backlog_bytes() const { return backlog_bytes_; }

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
    size_t backlog_bytes_ = 0;
    std::optional<ControlLoop::Wait> waiting_for_;
    Subscription watch_;
};

}  // namespace ipath
