#include "ipath/rdmacm/ib_cm.hpp"

#include <fmt/core.h>
#include <infiniband/umad_cm.h>

#include "ipath/core/error.hpp"
#include "ipath/core/one_each.hpp"
#include "ipath/rdmacm/ib_cm/connection_table.hpp"
#include "ipath/rdmacm/ib_cm/lookups.hpp"

namespace rdmacm {
namespace {

class PortCm final : public IbCm {
public:
    static std::shared_ptr<PortCm> open(const std::shared_ptr<ipath::Port>& port) {
        auto cm = std::make_shared<PortCm>();
        cm->post_.owner = cm;
        cm->post_.port = port;
        cm->post_.agent = port->open_agent({.management_class = UMAD_CLASS_CM,
                                            .class_version = ipath::cm::class_version,
                                            .served_methods = {UMAD_METHOD_SEND},
                                            .received = std::bind_front(&PortCm::receive, cm.get())});
        return cm;
    }

    ipath::Psn random_psn() override { return ipath::Psn(post_.random()); }

    ipath::Subscription listen(uint64_t service_id, Listener listener) override {
        if (!post_.listeners.emplace(service_id, std::move(listener)).second)
            throw ipath::SetupError{
                fmt::format("service {:#018x} already has a listener", service_id), {}, EADDRINUSE};
        return ipath::Subscription{
            [this, service_id, owner = post_.owner.lock()] { post_.listeners.erase(service_id); }};
    }

    std::unique_ptr<Connection> connect(const ConnectRequest& request, Connection::Handler handler) override {
        return connections_.connect(request, std::move(handler));
    }

    ipath::Subscription look_up(const LookupRequest& request, ib_cm::Lookups::Answer answer) override {
        return lookups_.start(request, std::move(answer));
    }

    void report(ipath::Tally& tally) const override {
        post_.trouble.report(tally, "cm_");
        tally["cm_connections"] += connections_.size();
    }

private:
    void receive(const ipath::Mad& mad, const ipath::MadAddress& from) {
        const auto owner = post_.owner.lock();
        switch (mad.header.attribute.get()) {
        case UMAD_CM_ATTR_SIDR_REQ:
            return lookups_.on_request(mad.as<ipath::cm::SidrReq>(), from);
        case UMAD_CM_ATTR_SIDR_REP:
            return lookups_.on_reply(mad.as<ipath::cm::SidrRep>());
        default:
            return connections_.receive(mad, from);
        }
    }

    ib_cm::Post post_;
    ib_cm::ConnectionTable connections_{post_};
    ib_cm::Lookups lookups_{post_};
};

}  // namespace

std::shared_ptr<IbCm> IbCm::of(const std::shared_ptr<ipath::Port>& port) {
    return ipath::one_for<IbCm>(port.get(), [&] { return PortCm::open(port); });
}

}  // namespace rdmacm
