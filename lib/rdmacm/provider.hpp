#pragma once

#include "ipath/rdmacm/parameters.hpp"

// The seam between the RDMA CM's users and whoever speaks the protocol: our own CM, or the kernel's.
// It all belongs to the control lcore, and touches no QP.
namespace rdmacm {

// Its calls are librdmacm's, for a QP that the caller manages. A refusal is a SetupError with Linux's errno.
class ProviderId : ipath::Pinned {
public:
    // Never called from inside the id's own calls. It may end the id. `request` comes with CONNECT_REQUEST.
    using Handler = std::function<void(EventData data, std::unique_ptr<ProviderId> request)>;

    struct Binding {
        Address local;
        Address peer;
        std::shared_ptr<ipath::Port> port;  // Null until it is bound to one device.
    };

    virtual ~ProviderId() = default;

    void on_event(Handler handler) { handler_ = std::move(handler); }
    [[nodiscard]] virtual Binding binding() const = 0;
    // Nothing, if it is too early to know.
    [[nodiscard]] virtual std::optional<Transition> init_qp_attr(ibv_qp_state state) const = 0;
    // iWARP's CM takes a QP from RTR to RTS, and closes it, by itself.
    [[nodiscard]] virtual bool moves_qp() const { return false; }

    virtual void set_option(Option option, uint8_t value) = 0;
    virtual void bind_addr(const Address& address) = 0;
    virtual void listen(int backlog) = 0;
    virtual void resolve_addr(const std::optional<Address>& source, const Address& destination,
                              ipath::Duration timeout) = 0;
    virtual void resolve_route(ipath::Duration timeout) = 0;
    virtual void set_paths(const Path& primary, const std::optional<Path>& alternate) = 0;
    virtual void connect(const ConnParam& parameters) = 0;
    virtual void accept(const ConnParam& parameters) = 0;
    virtual void reject(ipath::Bytes private_data) = 0;
    virtual void establish() = 0;
    virtual void notify() = 0;
    virtual void disconnect() = 0;
    virtual void join_multicast(const ipath::inet::IpAddress& group, JoinRequest::Role role) = 0;
    virtual void leave_multicast(const ipath::inet::IpAddress& group) = 0;

protected:
    void raise(EventData data, std::unique_ptr<ProviderId> request = nullptr) const {
        if (handler_) std::function{handler_}(std::move(data), std::move(request));  // A copy: it may end us.
    }

private:
    Handler handler_;
};

// It outlives its event channels.
class Provider : ipath::Pinned {
public:
    explicit Provider(ipath::ControlLoop& loop) : loop_{loop} {}
    virtual ~Provider() = default;

    [[nodiscard]] ipath::ControlLoop& loop() const { return loop_; }
    virtual std::unique_ptr<ProviderId> create_id(rdma_port_space space) = 0;

private:
    ipath::ControlLoop& loop_;
};

}  // namespace rdmacm
