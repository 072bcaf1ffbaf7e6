#include "ipath/rdmacm/sa_client.hpp"

#include <fmt/core.h>

#include "ipath/core/one_each.hpp"
#include "ipath/rdmacm/sa/memberships.hpp"
#include "ipath/rdmacm/sa/paths.hpp"

namespace rdmacm {
namespace {

using ipath::Port;
using ipath::Subscription;

// Paths and joins have windows of their own, so that a flood of the one cannot hold up the other.
class PortSaClient final : public SaClient {
public:
    explicit PortSaClient(std::shared_ptr<Port> port)
        : port_{std::move(port)},
          paths_{*port_},
          seats_{*port_},
          memberships_{*port_, [this] { return seats_.make(); }},
          events_{port_->on_event([this](ipath::PortEvent) { start_afresh(); })} {}

    Subscription find_path(const PathQuery& query, Answer<Path> answer) override {
        return paths_.find(query, std::move(answer));
    }
    void forget_path(const PathQuery& query) override { paths_.forget(query); }
    Subscription join(const JoinRequest& request, Answer<Group> answer) override {
        return memberships_.join(request, std::move(answer));
    }

    void report(ipath::Tally& tally) const override {
        paths_.report(tally);
        seats_.report(tally);
    }

private:
    void start_afresh() {
        paths_.start_afresh();
        seats_.start_afresh();
        memberships_.start_afresh();
    }

    std::shared_ptr<Port> port_;
    sa::Paths paths_;
    sa::MadSeats seats_;
    sa::Memberships memberships_;
    Subscription events_;
};

std::string_view meaning_of(uint16_t status) {
    constexpr std::array<std::string_view, 8> by_code{
        "an invalid field", "no resources", "invalid request",         "no records",
        "too many records", "invalid GID",  "insufficient components", "request denied"};
    if (status == 0) return "an unusable record";
    const size_t code = status >> 8;
    return code < by_code.size() ? by_code[code] : "unknown";
}

}  // namespace

std::string to_string(const SaError& error) {
    switch (error.kind) {
    case SaError::Kind::timeout:
        return "the subnet administrator does not answer";
    case SaError::Kind::port_down:
        return "the port is not Active";
    case SaError::Kind::overloaded:
        return "too many queries are waiting for the subnet administrator";
    case SaError::Kind::refused:
        break;
    }
    return fmt::format("SA status {:#06x} ({})", error.status, meaning_of(error.status));
}

std::shared_ptr<SaClient> SaClient::of(const std::shared_ptr<Port>& port) {
    return ipath::one_for<SaClient>(port.get(), [&] { return std::make_shared<PortSaClient>(port); });
}

}  // namespace rdmacm
