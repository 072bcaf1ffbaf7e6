#pragma once

#include <deque>

#include "ipath/rdmacm/rdma_cm.hpp"

// What passes between an event channel's lcore and the control lcore. Ids are named by number, so that either
// half may end first.
namespace rdmacm::rdma_cm {

struct Command {
    enum class Kind : uint8_t { create, call, destroy_qp, destroy };

    Kind kind;
    uint64_t id;
    rdma_port_space space{};
    // How many of the id's failures its user had read. A call made in ignorance of one is left undone.
    uint32_t failures_read = 0;
    const char* name = nullptr;
    rdma_cm_event_type error{};
    std::function<void(Agent&)> action;
};

// News of one id, with or without an event.
struct Letter {
    uint64_t id;
    Id::Binding binding;
    ipath::QueuePair* qp = nullptr;
    uint32_t qp_serial = 0;  // Which of the id's create_qp() calls made it.
    std::vector<Transition> transitions;
    std::optional<Event> event;
    // For a request, whose new id the rest describes.
    uint64_t listener = 0;
    std::shared_ptr<std::atomic<int>> unread_requests;
};

// An rte_ring of owned messages, whose writer keeps what does not fit yet.
template <class Message>
class Pipe : ipath::Pinned {
public:
    ~Pipe() {
        while (pop()) continue;
    }

    // The writer's.
    void push(Message message) {
        overflow_.push_back(std::make_unique<Message>(std::move(message)));
        flush();
    }
    bool flush() {
        const size_t before = overflow_.size();
        for (; !overflow_.empty() && ring_.push(overflow_.front().get()); overflow_.pop_front())
            std::ignore = overflow_.front().release();
        return overflow_.size() != before;
    }
    [[nodiscard]] bool overflows() const { return !overflow_.empty(); }

    // The reader's.
    std::unique_ptr<Message> pop() {
        Message* message = nullptr;
        return std::unique_ptr<Message>{ring_.pop(message) ? message : nullptr};
    }

private:
    ipath::Mailbox<Message*> ring_{1024};
    alignas(ipath::cache_line) std::deque<std::unique_ptr<Message>> overflow_;
};

class Crossing : ipath::Pinned {
public:
    explicit Crossing(Provider& provider);
    ~Crossing();

    // For the channel's lcore.
    void send(Command command);
    std::unique_ptr<Letter> receive();
    [[nodiscard]] bool settled() const;
    void sync();

    // For the control lcore.
    void post(Letter letter);
    Agent& adopt(std::unique_ptr<ProviderId> request, rdma_port_space space);
    [[nodiscard]] ipath::ControlLoop& loop() const { return provider_.loop(); }

private:
    bool serve();
    void carry_out(Command& command);

    Pipe<Command> commands_;
    uint64_t commands_sent_ = 0;
    uint64_t letters_read_ = 0;

    Pipe<Letter> letters_;
    Provider& provider_;
    std::unordered_map<uint64_t, std::unique_ptr<Agent>> agents_;
    uint64_t requests_ = 0;
    std::atomic<uint64_t> letters_posted_{0};
    std::atomic<uint64_t> commands_done_{0};
    ipath::Subscription poller_;
};

}  // namespace rdmacm::rdma_cm
