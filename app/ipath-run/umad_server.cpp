#include "umad_server.hpp"

#include <infiniband/umad_types.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "ipath/core/error.hpp"
#include "ipath/ipath_pmd/link/message_socket.hpp"
#include "ipath/ipath_pmd/wire/smp.hpp"

#include "user_agent.hpp"

namespace ipath::run {

class UmadServer::Connection : Pinned {
public:
    Connection(UmadServer& server, FileDescriptor socket)
        : server_{server},
          socket_{server.port_.loop(),
                  std::move(socket),
                  {[this](Bytes message, const FileDescriptor&) { hear(message); }, [this] { close(); }}} {}

    void open(uint64_t session) { session_ = session; }
    [[nodiscard]] bool is(uint64_t session) const { return session_ == session; }

    int add_agent(const umad_reg_attr& registration) {
        uint32_t id = 0;
        while (agents_.contains(id)) ++id;
        if (id == UMAD_CA_MAX_AGENTS) return -ENOMEM;
        try {
            agents_.try_emplace(id, server_.port_, registration,
                                std::bind_front(&Connection::deliver, this, id));
            return int(id);
        } catch (const SetupError& error) {
            return -error.code();
        }
    }
    int remove_agent(uint32_t id) { return agents_.erase(id) == 1 ? 0 : -EINVAL; }

private:
    void hear(Bytes message) {
        if (!session_) {
            if (message.size() != sizeof(Request)) return close();
            const Reply reply = server_.answer(load<Request>(message.data()), *this);
            return socket_.send({bytes_of(reply).begin(), bytes_of(reply).end()});
        }
        partial_.insert(partial_.end(), message.begin(), message.end());
        const auto& envelope = *reinterpret_cast<const ib_user_mad*>(partial_.data());
        if (partial_.size() < sizeof envelope + sizeof(MadHeader) ||
            envelope.length > sizeof envelope + max_transfer)
            return close();
        if (partial_.size() < envelope.length) return;
        if (const auto agent = agents_.find(envelope.agent_id); agent != agents_.end())
            agent->second.send(envelope, Bytes{partial_}.subspan(sizeof envelope));
        partial_.clear();
    }

    void deliver(uint32_t agent, const ib_user_mad& envelope, Bytes mad) {
        // The program has stopped reading. MADs are unreliable, so their senders cope.
        constexpr size_t max_backlog = 65536;
        if (socket_.backlog() > max_backlog) return;
        std::vector<uint8_t> whole(sizeof envelope + mad.size());
        std::ranges::copy(mad, std::ranges::copy(bytes_of(envelope), whole.begin()).out);
        reinterpret_cast<ib_user_mad*>(whole.data())->agent_id = agent;
        reinterpret_cast<ib_user_mad*>(whole.data())->length = whole.size();
        for (size_t done = 0; done < whole.size(); done += chunk_size)
            socket_.send({whole.data() + done, whole.data() + std::min(done + chunk_size, whole.size())});
    }

    void close() {
        server_.connections_.remove_if([this](const Connection& other) { return &other == this; });
    }

    UmadServer& server_;
    MessageSocket socket_;
    std::optional<uint64_t> session_;
    std::vector<uint8_t> partial_;
    std::map<uint32_t, UserAgent> agents_;
};

UmadServer::UmadServer(SoftPort& port, const std::string& folder)
    : port_{port},
      listener_{ShmListener::open(
          port.loop(), folder + socket_file,
          [this](FileDescriptor socket) { connections_.emplace_back(*this, std::move(socket)); })},
      issm_events_{inotify_init1(IN_CLOEXEC | IN_NONBLOCK)} {
    const std::string issm = folder + issm_file;
    if (mknod(issm.c_str(), S_IFREG | 0600, 0) != 0 ||
        inotify_add_watch(issm_events_.get(), issm.c_str(), IN_OPEN | IN_CLOSE) < 0)
        throw SetupError::from_errno(errno, "watch " + issm);
    issm_watch_ = port.loop().watch(issm_events_.get(), [this] { follow_issm(); });
}

UmadServer::~UmadServer() = default;

void UmadServer::follow_issm() {
    inotify_event event{};
    while (read(issm_events_.get(), &event, sizeof event) > 0)
        issm_users_ = std::max(issm_users_ + ((event.mask & IN_OPEN) != 0 ? 1 : -1), 0);
    if (issm_users_ == 0) return is_sm_.reset();
    if (is_sm_) return;
    is_sm_ = port_.open_agent({.management_class = UMAD_CLASS_SUBN_LID_ROUTED,
                               .class_version = 1,
                               .received = [](const Mad&, const MadAddress&) {},
                               .is_subnet_manager = true});
}

Reply UmadServer::answer(const Request& request, Connection& connection) {
    if (request.kind == Request::Kind::describe) return describe();
    if (request.kind == Request::Kind::open) {
        connection.open(request.session);
        return {};
    }
    const auto session =
        std::ranges::find_if(connections_, [&](const Connection& it) { return it.is(request.session); });
    if (session == connections_.end()) return {-EBADF};
    return {request.kind == Request::Kind::add_agent ? session->add_agent(request.registration)
                                                     : session->remove_agent(request.agent)};
}

Reply UmadServer::describe() const {
    const PortAttributes& port = port_.attributes();
    const auto physical = port.state == IBV_PORT_DOWN ? PhysicalState::polling : PhysicalState::link_up;
    Reply reply{.port = {.portnum = 1,
                         .base_lid = raw(port.lid),
                         .lmc = port.lmc,
                         .sm_lid = raw(port.sm_lid),
                         .sm_sl = port.sm_sl,
                         .state = port.state,
                         .phys_state = raw(physical),
                         .rate = unsigned(ibv_rate_to_mbps(port.rate) / 1000),
                         .capmask = htobe32(port_.capabilities()),
                         .gid_prefix = htobe64(port.gids.front().prefix()),
                         .port_guid = htobe64(raw(port.guid())),
                         .link_layer = "InfiniBand"},
                .node_guid = htobe64(raw(port.node_guid))};
    reply.port.pkeys_size = std::min(port.pkeys.size(), reply.pkeys.size());
    for (size_t i = 0; i < reply.port.pkeys_size; ++i) reply.pkeys.at(i) = raw(port.pkeys[i]);
    return reply;
}

}  // namespace ipath::run
