#pragma once

#include "ipath/rdmacm/kernel/channel.hpp"
#include "ipath/rdmacm/kernel/translate.hpp"

namespace rdmacm::kernel {

// An id of librdmacm's. It never has a QP there: ours are of our own device context, and named by number.
class KernelId final : public ProviderId {
public:
    using IpAddress = ipath::inet::IpAddress;

    // It owns `id`.
    KernelId(Channel& channel, rdma_cm_id* id);

    [[nodiscard]] Binding binding() const override;
    [[nodiscard]] std::optional<Transition> init_qp_attr(ibv_qp_state state) const override;
    [[nodiscard]] bool moves_qp() const override;

    void set_option(Option option, uint8_t value) override;
    void bind_addr(const Address& address) override;
    void listen(int backlog) override;
    void resolve_addr(const std::optional<Address>& source, const Address& destination,
                      ipath::Duration timeout) override;
    void resolve_route(ipath::Duration timeout) override;
    void set_paths(const Path& primary, const std::optional<Path>& alternate) override;
    void connect(const ConnParam& parameters) override;
    void accept(const ConnParam& parameters) override;
    void reject(ipath::Bytes private_data) override;
    void establish() override;
    void notify() override;
    void disconnect() override;
    void join_multicast(const IpAddress& group, JoinRequest::Role role) override;
    void leave_multicast(const IpAddress& group) override;

    // For its Channel.
    void hear(EventData data);
    void hear_request(EventData data, std::unique_ptr<KernelId> request);
    void on_port_removed(const ipath::Port& port);

private:
    // These throw if the id cannot be used.
    [[nodiscard]] rdma_cm_id* live() const;
    [[nodiscard]] rdma_cm_id* on_device() const;
    // Whether the id is on no device yet, or on one of ours.
    bool follow_device();

    Channel& channel_;
    std::shared_ptr<ipath::Port> port_;
    std::set<IpAddress> groups_;
    bool knows_peer_ = false;
    bool has_disconnected_ = false;
    bool removed_ = false;
    ipath::Timer removal_notice_;
    std::unique_ptr<rdma_cm_id, int (*)(rdma_cm_id*)> id_;
    ipath::Subscription enlisted_;
};

}  // namespace rdmacm::kernel
