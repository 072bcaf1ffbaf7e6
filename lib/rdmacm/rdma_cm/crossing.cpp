#include "ipath/rdmacm/rdma_cm/crossing.hpp"

#include "ipath/rdmacm/rdma_cm/agent.hpp"

namespace rdmacm::rdma_cm {
namespace {

// So that a storm of connects leaves turns for ARP, the SA and the answers to those connects.
constexpr unsigned commands_per_turn = 128;
// Control numbers the ids of requests, and the channel its own.
constexpr uint64_t request_bit = uint64_t{1} << 63;

}  // namespace

Crossing::Crossing(Provider& provider) : provider_{provider} {
    const std::scoped_lock lock{loop()};
    poller_ = loop().poll([this] { return serve(); });
}

Crossing::~Crossing() {
    const std::scoped_lock lock{loop()};
    sync();
    poller_.reset();
    agents_.clear();
}

void Crossing::send(Command command) {
    ++commands_sent_;
    commands_.push(std::move(command));
}

std::unique_ptr<Letter> Crossing::receive() {
    if (commands_.overflows()) commands_.flush();
    auto letter = letters_.pop();
    if (letter) ++letters_read_;
    return letter;
}

bool Crossing::settled() const {
    return commands_done_ == commands_sent_ && letters_posted_ == letters_read_;
}

void Crossing::sync() {
    const std::scoped_lock lock{loop()};
    for (; commands_done_ != commands_sent_; serve()) commands_.flush();
}

void Crossing::post(Letter letter) {
    ++letters_posted_;
    letters_.push(std::move(letter));
}

Agent& Crossing::adopt(std::unique_ptr<ProviderId> request, rdma_port_space space) {
    const uint64_t number = request_bit | ++requests_;
    return *(agents_[number] = std::make_unique<Agent>(*this, number, space, std::move(request)));
}

bool Crossing::serve() {
    const bool flushed = letters_.flush();
    unsigned done = 0;
    for (std::unique_ptr<Command> command; done < commands_per_turn && (command = commands_.pop()); ++done)
        carry_out(*command);
    if (done > 0) commands_done_ += done;
    return flushed || done > 0;
}

void Crossing::carry_out(Command& command) {
    switch (command.kind) {
    case Command::Kind::create:
        (agents_[command.id] = std::make_unique<Agent>(*this, command.id, command.space))->create(provider_);
        return;
    case Command::Kind::call:
        return agents_.at(command.id)->carry_out(command);
    case Command::Kind::destroy_qp:
        return agents_.at(command.id)->destroy_qp();
    case Command::Kind::destroy:
        agents_.erase(command.id);
    }
}

}  // namespace rdmacm::rdma_cm
