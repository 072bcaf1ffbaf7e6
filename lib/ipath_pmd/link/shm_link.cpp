#include "ipath/ipath_pmd/link/shm_link.hpp"

#include "ipath/core/error.hpp"
#include "ipath/core/log.hpp"

namespace ipath {
namespace {

constexpr Duration tend_interval = 50ms;
// Enough for the messages of ten thousand connections that are all made at once.
constexpr size_t max_frame_backlog = 32768;
constexpr size_t max_frame_backlog_bytes = size_t{16} << 20;
// Past this, the peer is asking for rings without reading the answers.
constexpr size_t max_backlog = 2 * max_frame_backlog;

// A message is one of these bytes and a body. That of `frames` is a run of sizes, each before its frame.
enum class Kind : uint8_t { hello, mesh, frames };
using FrameSize = uint16_t;

struct Hello {
    // The last byte changes with the layout of messages or rings.
    static constexpr std::array<char, 8> our_protocol{'i', 'p', 'a', 't', 'h', 's', 'm', '3'};

    std::array<char, 8> protocol = our_protocol;
    BigEndian<Guid> guid;
    uint8_t is_switch;
    uint8_t crc;
};

std::vector<uint8_t> message(Kind kind, Bytes body) {
    std::vector<uint8_t> bytes(1 + body.size(), raw(kind));
    std::copy(body.begin(), body.end(), bytes.begin() + 1);
    return bytes;
}

}  // namespace

ShmLink::ShmLink(ControlLoop& loop, Options options)
    : Link{loop}, loop_{loop}, options_{std::move(options)}, tender_{loop, [this] { tend(); }} {}

ShmLink::ShmLink(ControlLoop& loop, Options options, FileDescriptor accepted)
    : ShmLink{loop, std::move(options)} {
    is_switch_ = true;
    accepted_ = std::move(accepted);
}

void ShmLink::start() {
    why_down_ = "nothing is at the other end of " + options_.path + "; start a peer or ipath-fabric there";
    if (!is_switch_) {
        tender_.start();
    } else if (accepted_) {
        greet(std::move(accepted_));
    }
}

void ShmLink::stop() {
    tender_.cancel();
    listener_.reset();
    send_frames();
    socket_.reset();
    if (std::exchange(peer_, std::nullopt)) mesh().detach_peer();
    why_down_ = "the port is stopped";
}

std::optional<Guid> ShmLink::adapter_peer() const {
    return peer_ && !peer_->is_switch ? std::optional{peer_->guid} : std::nullopt;
}

void ShmLink::tend() {
    if (peer_ && peer_->is_switch) return;
    tender_.start(tend_interval);
    try {
        if (listener_ && !listener_->holds_path()) listener_.reset();
        // Both ends keep looking: the switch that took the socket away may have gone again, and come back
        // later.
        if (peer_ && has_switch(options_.path))
            return hang_up("a switch has taken " + options_.path + " over");
        if (!socket_ && !listener_) find_peer();
    } catch (const SetupError& error) {
        why_down_ = error.what();
    }
}

void ShmLink::find_peer() {
    if (FileDescriptor socket = connect_to_listener(options_.path)) return greet(std::move(socket));
    // The ports of a switch that is restarting wait for it, instead of pairing off.
    if (has_met_switch_) return;
    const auto accepted = [this](FileDescriptor socket) {
        if (!peer_) greet(std::move(socket));
    };
    listener_ = ShmListener::open(loop_, options_.path, accepted, ShmListener::Owner::adapter);
}

void ShmLink::greet(FileDescriptor socket) {
    const auto closed = [this] {
        hang_up(peer_ ? "the other end of " + options_.path + " has gone; start it again"
                      : options_.path + " already has two ends; run ipath-fabric there to connect more");
    };
    socket_ = std::make_shared<MessageSocket>(
        loop_, std::move(socket), MessageSocket::Events{std::bind_front(&ShmLink::hear, this), closed});
    const Hello hello{.guid = options_.guid, .is_switch = uint8_t(is_switch_), .crc = uint8_t(options_.crc)};
    socket_->send(message(Kind::hello, bytes_of(hello)));
}

void ShmLink::hear(Bytes message, const FileDescriptor& attached) {
    const auto kind = Kind(message.front());
    const Bytes body = message.subspan(1);
    if (!peer_) return hear_hello(kind == Kind::hello ? body : Bytes{});
    if (kind == Kind::frames) return hear_frames(body);
    if (kind != Kind::mesh || body.size() != sizeof(MeshMessage))
        return reset("the peer sent an unknown message");
    if (socket_->backlog() > max_backlog) return reset("the peer does not read its messages");
    mesh().hear(load<MeshMessage>(body.data()), attached);
}

void ShmLink::hear_frames(Bytes body) {
    // A frame's receiver may close the socket, or end this link.
    for (const std::weak_ptr open = socket_; !body.empty() && !open.expired();) {
        if (body.size() < sizeof(FrameSize) || body.size() - sizeof(FrameSize) < load<FrameSize>(body.data()))
            return count(LinkCounter::rx_drop_bad_frame);
        const Bytes frame = body.subspan(sizeof(FrameSize), load<FrameSize>(body.data()));
        body = body.subspan(sizeof(FrameSize) + frame.size());
        deliver(frame);
    }
}

void ShmLink::hear_hello(Bytes body) {
    const Hello* hello = view_as<Hello>(body);
    if (hello == nullptr || hello->protocol != Hello::our_protocol)
        return hang_up("the other end of " + options_.path +
                       " speaks another protocol; run one version at both");
    if (hello->guid.get() == options_.guid)
        return hang_up("both ends have the GUID " + to_string(options_.guid) + "; give one another guid=");

    peer_ = Peer{hello->guid.get(), hello->is_switch != 0};
    has_met_switch_ = peer_->is_switch;
    inspector().use_crcs(options_.crc || hello->crc != 0);
    attach_mesh([this](const MeshMessage& news, FileDescriptor memfd) {
        send_frames();
        socket_->send(message(Kind::mesh, bytes_of(news)), std::move(memfd));
    });
    announce_change();
}

void ShmLink::transmit(Bytes frame) {
    if (socket_->backlog() >= max_frame_backlog || socket_->backlog_bytes() >= max_frame_backlog_bytes)
        return count(LinkCounter::tx_drop_control_backlog);
    const size_t size = sizeof(FrameSize) + frame.size();
    if (sizeof(Kind) + frames_.size() + size > MessageSocket::largest_message) send_frames();
    if (!frame_sender_.pending()) frame_sender_.start();
    frames_.resize(frames_.size() + size);
    store(&frames_[frames_.size() - size], FrameSize(frame.size()));
    std::ranges::copy(frame, frames_.end() - std::ssize(frame));
}

void ShmLink::send_frames() {
    if (socket_ && !frames_.empty()) socket_->send(message(Kind::frames, frames_));
    frames_.clear();
}

void ShmLink::reset(const std::string& cause) {
    log::warning("shm:{}: resetting the link: {}", options_.path, cause);
    count(LinkCounter::link_resets);
    hang_up(cause);
}

void ShmLink::hang_up(const std::string& cause) {
    socket_.reset();
    frames_.clear();
    why_down_ = cause;
    if (!is_switch_) tender_.start(tend_interval);
    const bool was_up = std::exchange(peer_, std::nullopt).has_value();
    if (was_up) mesh().detach_peer();
    // A switch has to hear of a connection that never came up, to free its port.
    if (was_up || is_switch_) announce_change();
}

}  // namespace ipath
