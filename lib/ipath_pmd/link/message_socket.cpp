#include "ipath/ipath_pmd/link/message_socket.hpp"

#include <array>

#include <sys/socket.h>

namespace ipath {
namespace {

constexpr unsigned messages_per_turn = 256;

// A message's header, with room for one descriptor.
struct Envelope : Pinned {
    explicit Envelope(MutableBytes message) : part{message.data(), message.size()} {}

    void attach(const FileDescriptor& fd) {
        if (!fd) {
            header.msg_controllen = 0;
            return;
        }
        cmsghdr* rights = CMSG_FIRSTHDR(&header);
        rights->cmsg_len = CMSG_LEN(sizeof(int));
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        store(CMSG_DATA(rights), fd.get());
    }

    FileDescriptor detach() {
        const cmsghdr* rights = CMSG_FIRSTHDR(&header);
        const bool present = rights != nullptr && rights->cmsg_type == SCM_RIGHTS;
        return FileDescriptor{present ? load<int>(CMSG_DATA(rights)) : -1};
    }

    iovec part;
    alignas(cmsghdr) std::array<uint8_t, CMSG_SPACE(sizeof(int))> control{};
    // CMSG_LEN, not CMSG_SPACE, whose padding would let a second descriptor in.
    msghdr header{
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = CMSG_LEN(sizeof(int))};
};

}  // namespace

MessageSocket::MessageSocket(ControlLoop& loop, FileDescriptor socket, Events events)
    : loop_{loop}, socket_{std::move(socket)}, events_{std::make_shared<Events>(std::move(events))} {
    wait_for(ControlLoop::Wait::readable);
}

void MessageSocket::send(std::vector<uint8_t> message, FileDescriptor attached) {
    backlog_bytes_ += message.size();
    backlog_.push_back({std::move(message), std::move(attached)});
    if (backlog_.size() == 1) flush();
}

void MessageSocket::flush() {
    for (; !backlog_.empty(); backlog_bytes_ -= backlog_.front().message.size(), backlog_.pop_front()) {
        Envelope envelope{backlog_.front().message};
        envelope.attach(backlog_.front().attached);
        if (sendmsg(socket_.get(), &envelope.header, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0) continue;
        if (errno == EAGAIN) return wait_for(ControlLoop::Wait::readable_or_writable);
        // A gap would leave the ends disagreeing. This makes both see the socket close.
        shutdown(socket_.get(), SHUT_RDWR);
    }
    wait_for(ControlLoop::Wait::readable);
}

void MessageSocket::service() {
    flush();
    const std::shared_ptr<Events> events = events_;
    // Once ours is the only reference, a handler has destroyed this socket.
    for (unsigned count = 0; count < messages_per_turn && events.use_count() > 1; ++count) {
        std::array<uint8_t, largest_message> message;
        Envelope envelope{message};
        const ssize_t size = recvmsg(socket_.get(), &envelope.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
        if (size < 0 && errno == EAGAIN) return;
        // A reset only says that the peer left some of ours unread. What it sent is still there.
        if (size < 0 && errno == ECONNRESET) continue;
        // An empty message reads as the end, but may have brought a descriptor.
        const FileDescriptor attached = size < 0 ? FileDescriptor{} : envelope.detach();
        if (size <= 0) return events->closed();
        events->received(Bytes{message}.first(size), attached);
    }
}

void MessageSocket::wait_for(ControlLoop::Wait wait) {
    if (std::exchange(waiting_for_, wait) == wait) return;
    watch_.reset();
    watch_ = loop_.watch(socket_.get(), [this] { service(); }, wait);
}

}  // namespace ipath
