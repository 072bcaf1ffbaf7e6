#pragma once

#include "ipath/rdmacm/rdma_cm/devices.hpp"

namespace rdmacm::rdma_cm {

// An id of our own RDMA CM. Addresses and routes are in soft_id.cpp, and what follows in soft_id_connect.cpp.
class SoftId final : public ProviderId {
public:
    using IpAddress = ipath::inet::IpAddress;

    SoftId(Devices& devices, rdma_port_space space);

    [[nodiscard]] Binding binding() const override { return {claim_.address, peer_, port_}; }
    [[nodiscard]] std::optional<Transition> init_qp_attr(ibv_qp_state state) const override;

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

    // For its Devices. The requests come to a listener.
    void on_device_change();
    void on_request(const std::shared_ptr<Device>& device, const IpHeader& header,
                    const ConnectRequest& request, std::unique_ptr<Connection> connection);
    void on_request(const std::shared_ptr<Device>& device, const IpHeader& header, const Path& path,
                    std::unique_ptr<PendingLookup> lookup);

private:
    enum class State : uint8_t {
        idle,
        bound,
        listening,
        resolving_address,
        address_resolved,
        resolving_route,
        route_resolved,
        connecting,  // And all that follows, which the connection knows.
        device_removed,
    };

    void expect(std::initializer_list<State> states) const;
    [[nodiscard]] Network& network() const { return *device_->network; }
    [[nodiscard]] std::optional<ipath::Qkey> qkey() const {
        return network().qkey(claim_.space == RDMA_PS_IPOIB);
    }
    Connection& connection() const;
    void attach(std::shared_ptr<Device> device);
    void start_query(State state, ipath::Duration timeout);
    [[nodiscard]] EventData end_query(int status);
    // For the user's own calls, which no event may come inside.
    void raise_later(EventData data);
    void raise_in_order(EventData data);
    std::unique_ptr<SoftId> spawn(const std::shared_ptr<Device>& device, const IpHeader& header,
                                  const Path& path) const;
    void hear(const CmEvent& event);
    void hear(const std::optional<LookupReply>& reply);

    Devices& devices_;
    State state_ = State::idle;
    PortSpaces::Claim claim_;
    Address peer_;
    uint8_t tos_ = 0;
    std::optional<uint8_t> ack_timeout_;
    uint8_t asked_responder_resources_ = 0;
    uint8_t asked_initiator_depth_ = 0;
    bool address_lost_ = false;
    bool disconnected_ = false;
    ipath::Gid own_gid_{};
    Path path_{};  // Only its dgid until there is a route.
    std::optional<Path> alternate_;

    std::shared_ptr<ipath::Port> port_;
    std::shared_ptr<Device> device_;
    ipath::Subscription attached_;
    ipath::Subscription bound_;
    ipath::Subscription served_;
    ipath::Subscription query_;
    std::unique_ptr<Connection> connection_;
    std::unique_ptr<PendingLookup> lookup_;
    std::map<IpAddress, ipath::Subscription> groups_;
    ipath::Timer deadline_;
    std::list<EventData> deferred_;
    ipath::Timer deferrer_;
};

}  // namespace rdmacm::rdma_cm
