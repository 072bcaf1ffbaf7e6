#include "ipath/ipath_pmd/link/device_link.hpp"

#include "ipath/core/error.hpp"
#include "ipath/core/log.hpp"

namespace ipath {
namespace {

constexpr Duration follow_interval = 100ms;
constexpr Duration retry_interval = 1s;
constexpr uint16_t descriptors = 512;
// Enough for a full payload under any framing.
constexpr uint16_t wanted_mtu = 4200;
// net_af_packet refuses mbufs that are smaller than its framesz=, however short the frames are.
constexpr uint16_t frame_room = 16 * 1024;

Owned<rte_mempool> make_frame_pool() {
    // Any lcore may pump, and so keep a cache.
    constexpr unsigned cached = 384;
    const unsigned mbufs = 2 * (descriptors + max_burst) + cached * rte_lcore_count();
    return make_pool("link", mbufs, frame_room, SOCKET_ID_ANY);
}

ibv_mtu largest_mtu(const Framing& framing) {
    for (const ibv_mtu mtu : {IBV_MTU_4096, IBV_MTU_2048, IBV_MTU_1024, IBV_MTU_512, IBV_MTU_256})
        if (mtu_bytes(mtu) + framing.overhead() <= framing.device_mtu()) return mtu;
    throw SetupError{fmt::format("{} has an MTU of {}", framing.device_name(), framing.device_mtu()),
                     fmt::format("raise it to at least {}", mtu_bytes(IBV_MTU_256) + framing.overhead())};
}

}  // namespace

DeviceLink::DeviceLink(ControlLoop& loop, const std::string& device, const MakeFraming& make_framing)
    : Link{loop},
      pool_{make_frame_pool()},
      framing_{make_framing({.device = device,
                             .pool = pool_.get(),
                             .descriptors = descriptors,
                             .mtu = wanted_mtu,
                             .settle_for_less = true,
                             .owner = "ipath"})},
      max_mtu_{largest_mtu(*framing_)},
      postman_{loop, [this] { deliver_mail(); }},
      follower_{loop, [this] { follow_device(); }},
      far_{loop, [this](const std::string& cause) { reset(cause); }},
      pump_{loop, far_, {pool_.get(), *framing_, inspector()}, [this](Bytes frame) {
                if (up_) deliver(frame);
            }} {
    mesh().set_pump(&pump_);
    for (Mesh* end : {&mesh(), &far_}) end->set_pace(RingReader::Pace::eager);
    if (max_mtu_ < IBV_MTU_4096)
        log::info("{} has an MTU of {}, so the InfiniBand MTU is {}; {} would allow 4096",
                  framing_->device_name(), framing_->device_mtu(), mtu_bytes(max_mtu_),
                  max_payload + framing_->overhead());
}

void DeviceLink::start() {
    why_down_ = framing_->device_name() + " has no carrier; check its cable, or bring its interface up";
    follower_.start();
}

void DeviceLink::stop() {
    follower_.cancel();
    detach("the port is stopped");
}

void DeviceLink::follow_device() {
    follower_.start(follow_interval);
    if (framing_->has_carrier() == up_) return;
    if (up_) {
        stop();
        start();
    } else {
        attach();
    }
    announce_change();
}

void DeviceLink::attach() {
    up_ = true;
    far_.attach_peer(mail_to(mesh()), nullptr);
    attach_mesh(mail_to(far_));
    pump_.set_up(true);
}

void DeviceLink::detach(const std::string& cause) {
    why_down_ = cause;
    if (!std::exchange(up_, false)) return;
    pump_.set_up(false);
    mesh().detach_peer();
    far_.detach_peer();
    mail_.clear();
}

void DeviceLink::reset(const std::string& cause) {
    log::warning("{}: resetting the link: {}", framing_->device_name(), cause);
    count(LinkCounter::link_resets);
    detach(cause);
    follower_.start(retry_interval);
    announce_change();
}

Mesh::Tell DeviceLink::mail_to(Mesh& mesh) {
    return [this, &mesh](const MeshMessage& message, FileDescriptor memfd) {
        mail_.push_back({&mesh, message, std::move(memfd)});
        postman_.start();
    };
}

void DeviceLink::deliver_mail() {
    while (!mail_.empty()) {
        const Letter letter = std::move(mail_.front());
        mail_.pop_front();
        letter.to->hear(letter.message, letter.memfd);
    }
}

void DeviceLink::transmit(Bytes frame) {
    if (!pump_.send_control(frame)) count(LinkCounter::tx_drop_control_backlog);
}

void DeviceLink::report(Tally& tally) const {
    Link::report(tally);
    framing_->report(tally);
    pump_.report(tally);
}

}  // namespace ipath
