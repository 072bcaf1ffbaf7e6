// The shm link's handshake and messages, and the rings that they hand over: two real ends, whose sockets run
// through the fuzzer. One has a queue, and the other sends back all that it gets, as a switch's port would.
#include <deque>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "ipath/ipath_pmd/link/distributor.hpp"
#include "ipath/ipath_pmd/link/shm_link.hpp"

#include "forgery.hpp"
#include "landmark.hpp"
#include "target.hpp"
#include "unit/fabric/raw_end.hpp"

namespace ipath::fuzz {
namespace {

enum class Action : uint8_t {
    pass,
    drop,
    replace,
    replay,
    send,
    send_control,
    scribble,
    toggle_queue,
    wait,
    hang_up,
    count
};
// What comes with a message in place of its own descriptor.
enum class Attachment : uint8_t { own, none, unsealed, too_small, not_memory, count };

size_t open_descriptors() {
    size_t count = 0;
    for (int fd = 0; fd < 64; ++fd) count += size_t{fcntl(fd, F_GETFD) >= 0};
    return count;
}

class Relay {
public:
    explicit Relay(Step& step) {
        for (size_t side = 0; side < ends_.size(); ++side) {
            std::array<int, 2> pair{};
            REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair.data()) == 0);
            ShmLink& link = ends_[side].link.emplace(
                loop_, ShmLink::Options{"relay", Guid{side + 1}, step.flag()}, FileDescriptor{pair[0]});
            const auto heard = [this, side](Bytes message, const FileDescriptor& attached) {
                on_the_way_.push_back(
                    {1 - side, buffer_of(message), std::make_shared<FileDescriptor>(dup(attached.get()))});
            };
            ends_[side].socket.emplace(
                loop_, FileDescriptor{pair[1]},
                MessageSocket::Events{heard, [this, side] { ends_[side].socket.reset(); }});
            link.report_to({[] {}, [](Bytes packet) { std::ignore = parse_packet(packet); }});
            link.start();
        }
        queue_.emplace(loop_, *ends_[0].link);
        collector_.emplace(ends_[1].link->mesh(), gate_);
        distributor_.emplace(ends_[1].link->mesh(), gate_);
        turn();
    }

    void play(Step& step) {
        switch (const auto action = step.choose<Action>()) {
        case Action::pass:
            for (size_t count = step.byte(); count > 0 && !on_the_way_.empty(); --count) deliver(next());
            break;
        case Action::drop:
            if (!on_the_way_.empty()) next();
            break;
        case Action::replace:
        case Action::replay:
            tamper(action, step);
            break;
        case Action::send:
            if (queue_) queue_->send(sealed(step.rest()));
            break;
        case Action::send_control:
            ends_[0].link->send(sealed(step.rest()));
            break;
        case Action::scribble:
            scribble(step);
            break;
        case Action::toggle_queue:
            queue_ ? queue_.reset() : void(queue_.emplace(loop_, *ends_[0].link));
            break;
        case Action::wait:
            loop_.run_for(budget_.spend(step));
            break;
        default:
            step.among(ends_).socket.reset();
        }
        turn();
    }

    void finish() const {
        for (const End& end : ends_) REQUIRE(end.link->is_up() || !end.link->why_down().empty());
    }

    struct Message {
        size_t to;
        Buffer bytes;
        std::shared_ptr<FileDescriptor> attached;
    };
    std::vector<Message> history;
    size_t echoes = 0;

private:
    // A message can make its receiver map 64 rings of 1 MiB.
    static constexpr size_t most_messages = 48;
    static constexpr uint32_t most_rings = 2;

    struct End {
        std::optional<ShmLink> link;
        std::optional<MessageSocket> socket;
    };

    Message next() {
        Message message = std::move(on_the_way_.front());
        on_the_way_.pop_front();
        return message;
    }

    void deliver(Message message) {
        auto& socket = ends_[message.to].socket;
        if (!socket || history.size() == most_messages) return;
        if (message.bytes.size() == 1 + sizeof(MeshMessage)) {
            uint8_t* queues = &message.bytes[1 + offsetof(MeshMessage, queues)];
            if (load<uint32_t>(queues) <= Mesh::max_queues)
                store(queues, std::min(load<uint32_t>(queues), most_rings));
        }
        socket->send(message.bytes, FileDescriptor{dup(message.attached->get())});
        history.push_back(std::move(message));
        turn();
    }

    static FileDescriptor make(Attachment attachment) {
        if (attachment == Attachment::none) return {};
        if (attachment == Attachment::not_memory) return FileDescriptor{open("/dev/null", O_RDWR)};
        FileDescriptor memfd{memfd_create("fuzz", MFD_ALLOW_SEALING)};
        REQUIRE(ftruncate(memfd.get(), attachment == Attachment::too_small ? 4096 : sizeof(RingMemory)) == 0);
        if (attachment == Attachment::too_small) fcntl(memfd.get(), F_ADD_SEALS, F_SEAL_SHRINK);
        return memfd;
    }

    void tamper(Action action, Step& step) {
        if (action == Action::replace ? on_the_way_.empty() : history.empty()) return;
        Message message = action == Action::replace ? next() : step.among(history);
        if (const auto attachment = step.choose<Attachment>(); attachment != Attachment::own)
            message.attached = std::make_shared<FileDescriptor>(make(attachment));
        if (action == Action::replace) {
            const Buffer real = std::exchange(message.bytes, step.rest());
            if (message.bytes == real) pass_landmark(history.size());
        }
        step.patch(message.bytes);
        deliver(std::move(message));
    }

    // Into the indices or the first records of a ring that has been handed over.
    void scribble(Step& step) {
        if (history.empty()) return;
        const int memfd = step.among(history).attached->get();
        constexpr std::array places{offsetof(RingMemory, produced), offsetof(RingMemory, consumed),
                                    offsetof(RingMemory, records)};
        const size_t place = step.among(places);
        const size_t offset = place + step.byte();
        const Buffer bytes = step.rest();
        if (memfd >= 0) std::ignore = pwrite(memfd, bytes.data(), bytes.size(), off_t(offset));
    }

    void turn() {
        for (Inbox& inbox : collector_->inboxes())
            if (inbox.poll())
                inbox.drain([this](Bytes packet) {
                    return distributor_->place(packet) ? Verdict::more : Verdict::later;
                });
        distributor_->flush();
        distributor_->take_control([this](Bytes packet) { ends_[1].link->send(packet); });
        if (queue_) echoes += queue_->receive().size();
        for (int round = 0; round < 3; ++round) loop_.turn({});
    }

    ControlLoop loop_{ControlLoop::Time::simulated};
    TimeBudget budget_{100ms};
    std::deque<Message> on_the_way_;
    std::array<End, 2> ends_;
    Gate gate_{loop_.readers()};
    std::optional<test::RawQueues> queue_;
    std::optional<Collector> collector_;
    std::optional<Distributor> distributor_;
};

void run(Bytes input) {
    const size_t descriptors = open_descriptors();
    play<Relay>(input);
    REQUIRE(open_descriptors() == descriptors);
}

std::vector<Script> seeds() {
    const Buffer data = test::tagged_packet({.dest_qp = test::ip_qpn}, 0x0800, 1, 32);
    const Buffer arp = test::tagged_packet({.dest_qp = test::ip_qpn}, 0x0806, 1, 32);
    const auto converse = [&](Script& script) -> Script& {
        return script(Action::pass, 32)(Action::send, data)(Action::send, arp)(
            Action::pass, 32)(Action::toggle_queue)(Action::pass, 32);
    };
    std::vector<Script> all(1);
    std::vector<Step> steps = steps_of(converse(all.front()(false)).bytes());
    Relay honest{steps.front()};
    play_in(honest, steps);
    REQUIRE(honest.echoes == 1);
    for (size_t i = 0; i < honest.history.size(); ++i) {
        const Relay::Message& message = honest.history[i];
        converse(all.emplace_back()(i % 2 != 0)(Action::send_control, arp)(Action::pass, int(i))(
            Action::replace, Attachment::own, message.bytes));
        all.emplace_back()(false)(Action::pass, 32)(Action::send_control, arp)(
            Action::replace, Attachment::own, message.bytes);
        if (*message.attached)
            converse(all.emplace_back()(false)(Action::pass, 32)(Action::scribble, int(i), 0, 0, 64U));
    }
    return all;
}

const Target target{"shm", run, seeds};

}  // namespace
}  // namespace ipath::fuzz
