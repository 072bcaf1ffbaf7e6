#pragma once

#include "ipath/ipath_pmd/link/link.hpp"
#include "ipath/ipath_pmd/link/message_socket.hpp"
#include "ipath/ipath_pmd/link/shm_socket.hpp"

namespace ipath {

// A link through shared memory. Rings are passed as memfds over a unix socket, which is also the control
// path, and whose closing is how either end learns that the other has gone.
class ShmLink final : public Link {
public:
    struct Options {
        std::string path;
        Guid guid;
        bool crc = false;  // The link has CRCs if either end asks.
    };

    // An adapter's end. It connects to whoever listens at the path, or else listens there.
    ShmLink(ControlLoop& loop, Options options);
    // A switch's end, for one connection from its ShmListener. Once down, it stays down.
    ShmLink(ControlLoop& loop, Options options, FileDescriptor accepted);
    ~ShmLink() override { send_frames(); }

    void start() override;
    void stop() override;
    [[nodiscard]] bool is_up() const override { return peer_.has_value(); }
    [[nodiscard]] std::string why_down() const override { return why_down_; }
    [[nodiscard]] std::optional<Guid> adapter_peer() const override;

private:
    struct Peer {
        Guid guid;
        bool is_switch;
    };

    void transmit(Bytes frame) override;
    void reset(const std::string& cause) override;

    void tend();
    void find_peer();
    void greet(FileDescriptor socket);
    void hear(Bytes message, const FileDescriptor& attached);
    void hear_frames(Bytes body);
    void send_frames();
    void hear_hello(Bytes body);
    void hang_up(const std::string& cause);

    ControlLoop& loop_;
    Options options_;
    bool is_switch_ = false;
    bool has_met_switch_ = false;
    FileDescriptor accepted_;
    std::unique_ptr<ShmListener> listener_;
    std::shared_ptr<MessageSocket> socket_;
    std::optional<Peer> peer_;
    std::string why_down_ = "the port is stopped";
    Timer tender_;
    // The frames of one turn share messages, as a system call costs more than all else that a MAD does.
    std::vector<uint8_t> frames_;
    Timer frame_sender_{loop_, [this] { send_frames(); }};
};

}  // namespace ipath
