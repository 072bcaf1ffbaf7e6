#include "ipath/ipath_pmd/port/agent_table.hpp"

#include <bitset>
#include <cerrno>

#include <fmt/core.h>

#include "ipath/core/error.hpp"

namespace ipath {

class AgentTable::Agent final : public MadAgent {
public:
    Agent(AgentTable& table, Options options)
        : table_{table}, options_{std::move(options)}, number_{++table.last_number_} {
        table_.agents_.emplace(number_, this);
        if (options_.is_subnet_manager && ++table_.subnet_managers_ == 1) table_.sm_presence_(true);
    }
    ~Agent() override {
        table_.agents_.erase(number_);
        if (options_.is_subnet_manager && --table_.subnet_managers_ == 0) table_.sm_presence_(false);
    }

    void send(const Mad& mad, const MadAddress& to) override {
        Mad stamped = mad;
        if (!mad.header.is_response() && mad.header.method != UMAD_METHOD_SEND) {
            stamped.header.transaction = uint64_t{number_} << 32 | uint32_t(mad.header.transaction.get());
            asked_.set(mad.header.management_class);
        }
        table_.send_(stamped, to);
    }

    [[nodiscard]] const Options& options() const { return options_; }
    // A server that was given a response would answer it, and then be given that answer.
    [[nodiscard]] bool may_expect(const MadHeader& response) const {
        return asked_[response.management_class];
    }

private:
    AgentTable& table_;
    Options options_;
    uint32_t number_;
    std::bitset<256> asked_;  // By management class.
};

std::unique_ptr<MadAgent> AgentTable::open(MadAgent::Options options) {
    for (const uint8_t method : options.served_methods)
        if (server_of(options.management_class, options.class_version, method) != nullptr)
            throw SetupError{
                fmt::format("method {:#04x} of management class {:#04x} is already served on this port",
                            method, options.management_class),
                "run one such manager on a port; sm=off stops the embedded one", EBUSY};
    return std::make_unique<Agent>(*this, std::move(options));
}

const AgentTable::Agent* AgentTable::server_of(uint8_t management_class, uint8_t version,
                                               uint8_t method) const {
    for (const auto& [number, agent] : agents_) {
        const MadAgent::Options& options = agent->options();
        if (options.management_class == management_class && options.class_version == version &&
            std::ranges::count(options.served_methods, method) > 0)
            return agent;
    }
    return nullptr;
}

bool AgentTable::dispatch(const Mad& mad, const MadAddress& from) const {
    const MadHeader& header = mad.header;
    const Agent* agent = nullptr;
    if (!header.is_response()) {
        agent = server_of(header.management_class, header.class_version, header.method);
    } else if (const auto asker = agents_.find(header.transaction.get() >> 32);
               asker != agents_.end() && asker->second->may_expect(header)) {
        agent = asker->second;
    }
    if (agent == nullptr || !agent->options().received) return false;
    std::function{agent->options().received}(mad, from);  // A copy, as it may destroy the agent.
    return true;
}

}  // namespace ipath
