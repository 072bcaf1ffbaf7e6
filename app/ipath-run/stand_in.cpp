// Preloaded in front of libibumad, it replaces the calls that would read sysfs or use /dev/infiniband. The
// rest only fill in or free the caller's structures, and stay libibumad's own.

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <string>

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "ipath/core/file_descriptor.hpp"

#include "protocol.hpp"

namespace {

using ipath::FileDescriptor;
using namespace ipath::run;  // NOLINT(google-build-using-namespace)

constexpr std::string_view device_name = "ipath0";

int fail(int code) {
    errno = code;
    return -code;
}

std::string path_of(const char* file) {
    const char* folder = getenv(folder_variable);
    return std::string{folder != nullptr ? folder : ""} + file;
}

bool is_ours(const char* device, int port) {
    return (device == nullptr || device == device_name) && port <= 1;
}

uint64_t session_of(int fd) {
    struct stat status{};
    return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

FileDescriptor dial() {
    FileDescriptor fd{socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)};
    sockaddr_un address{.sun_family = AF_UNIX};
    path_of(socket_file).copy(address.sun_path, sizeof address.sun_path - 1);
    return connect(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 ? std::move(fd)
                                                                                         : FileDescriptor{};
}

Reply ask(const Request& request, const FileDescriptor& fd = dial()) {
    Reply reply{};
    if (send(fd.get(), &request, sizeof request, MSG_NOSIGNAL) < 0 ||
        TEMP_FAILURE_RETRY(recv(fd.get(), &reply, sizeof reply, 0)) != sizeof reply)
        reply.result = -ENODEV;
    if (reply.result < 0) errno = -reply.result;
    return reply;
}

// umad_release_port() frees the P_Keys.
void fill(umad_port_t& port, const Reply& reply) {
    port = reply.port;
    device_name.copy(port.ca_name, sizeof port.ca_name - 1);
    port.pkeys = static_cast<uint16_t*>(calloc(reply.pkeys.size(), sizeof(uint16_t)));
    std::ranges::copy(reply.pkeys, port.pkeys);
}

int add_agent(int fd, umad_reg_attr registration, const long* methods) {
    if (methods != nullptr) std::copy_n(methods, 2, registration.method_mask);
    return ask({.kind = Request::Kind::add_agent, .session = session_of(fd), .registration = registration})
        .result;
}

// Threads share a descriptor, and one MAD may be several messages.
std::mutex sending;
std::mutex receiving;

}  // namespace

int umad_init() { return ask({Request::Kind::describe}).result < 0 ? -1 : 0; }

int umad_get_cas_names(char cas[][UMAD_CA_NAME_LEN], int max) {
    if (max < 1) return 0;
    cas[0][device_name.copy(cas[0], UMAD_CA_NAME_LEN - 1)] = '\0';
    return 1;
}

// umad_free_ca_device_list() frees each node, and so the name behind it.
umad_device_node* umad_get_ca_device_list() {
    auto* node = static_cast<umad_device_node*>(calloc(1, sizeof(umad_device_node) + device_name.size() + 1));
    auto* name = reinterpret_cast<char*>(node + 1);
    device_name.copy(name, device_name.size());
    node->ca_name = name;
    return node;
}

int umad_get_port(const char* ca_name, int portnum, umad_port_t* port) {
    if (!is_ours(ca_name, portnum)) return fail(ENODEV);
    const Reply reply = ask({Request::Kind::describe});
    if (reply.result == 0) fill(*port, reply);
    return reply.result;
}

int umad_get_ca(const char* ca_name, umad_ca_t* ca) {
    if (!is_ours(ca_name, 1)) return fail(ENODEV);
    const Reply reply = ask({Request::Kind::describe});
    if (reply.result < 0) return reply.result;
    *ca = {.node_type = 1,
           .numports = 1,
           .ca_type = "ipath-dpdk",
           .node_guid = reply.node_guid,
           .system_guid = reply.node_guid};
    device_name.copy(ca->ca_name, sizeof ca->ca_name - 1);
    ca->ports[1] = static_cast<umad_port_t*>(malloc(sizeof(umad_port_t)));
    fill(*ca->ports[1], reply);
    return 0;
}

int umad_get_ca_portguids(const char* ca_name, __be64* portguids, int max) {
    if (!is_ours(ca_name, 1)) return fail(ENODEV);
    if (max < 2) return fail(ENOMEM);
    const Reply reply = ask({Request::Kind::describe});
    portguids[0] = 0;  // Only a switch has a port 0.
    portguids[1] = reply.port.port_guid;
    return reply.result < 0 ? reply.result : 2;
}

int umad_get_issm_path(const char* ca_name, int portnum, char path[], int max) {
    if (!is_ours(ca_name, portnum)) return fail(ENODEV);
    return snprintf(path, max, "%s", path_of(issm_file).c_str()) < max ? 0 : fail(ENAMETOOLONG);
}

int umad_open_port(const char* ca_name, int portnum) {
    if (!is_ours(ca_name, portnum)) return fail(ENODEV);
    FileDescriptor fd = dial();
    const int result = ask({.kind = Request::Kind::open, .session = session_of(fd.get())}, fd).result;
    return result < 0 ? result : fd.release();
}

int umad_register(int portid, int mgmt_class, int mgmt_version, uint8_t rmpp_version, long method_mask[2]) {
    return add_agent(portid,
                     {.mgmt_class = uint8_t(mgmt_class),
                      .mgmt_class_version = uint8_t(mgmt_version),
                      .rmpp_version = rmpp_version},
                     method_mask);
}

int umad_register_oui(int portid, int mgmt_class, uint8_t rmpp_version, uint8_t /*oui*/[3],
                      long method_mask[2]) {
    return umad_register(portid, mgmt_class, 1, rmpp_version, method_mask);
}

int umad_register2(int port_fd, umad_reg_attr* attr, uint32_t* agent_id) {
    const int result = add_agent(port_fd, *attr, nullptr);
    if (result >= 0) *agent_id = result;
    return std::max(-result, 0);
}

int umad_unregister(int portid, int agentid) {
    return ask({Request::Kind::remove_agent, session_of(portid), uint32_t(agentid)}).result;
}

// In libibumad these four go by the kernel's ABI, which only its own umad_open_port() finds out.
size_t umad_size() { return sizeof(ib_user_mad); }
void* umad_get_mad(void* umad) { return static_cast<ib_user_mad*>(umad) + 1; }
int umad_get_pkey(void* umad) { return static_cast<ib_user_mad*>(umad)->addr.pkey_index; }
int umad_set_pkey(void* umad, int pkey_index) {
    static_cast<ib_user_mad*>(umad)->addr.pkey_index = pkey_index;
    return 0;
}

int umad_send(int portid, int agentid, void* umad, int length, int timeout_ms, int retries) {
    if (length < 0 || size_t(length) > max_transfer) return fail(EINVAL);
    auto& header = *static_cast<ib_user_mad*>(umad);
    header.agent_id = agentid;
    header.timeout_ms = timeout_ms;
    header.retries = retries;
    const size_t total = header.length = sizeof header + length;

    const std::scoped_lock lock{sending};
    for (size_t done = 0; done < total; done += chunk_size)
        if (TEMP_FAILURE_RETRY(send(portid, static_cast<char*>(umad) + done,
                                    std::min(chunk_size, total - done), MSG_NOSIGNAL)) < 0)
            return fail(EIO);
    return 0;
}

int umad_recv(int portid, void* umad, int* length, int timeout_ms) {
    if (umad == nullptr || length == nullptr) return fail(EINVAL);
    if (const int waited = timeout_ms != 0 ? umad_poll(portid, timeout_ms) : 0; waited < 0)
        return fail(-waited);

    const std::scoped_lock lock{receiving};
    const size_t room = sizeof(ib_user_mad) + *length;
    const ssize_t peeked = recv(portid, umad, room, MSG_PEEK | MSG_DONTWAIT);
    if (peeked < ssize_t(sizeof(ib_user_mad))) return fail(peeked < 0 ? errno : EIO);
    const auto& header = *static_cast<ib_user_mad*>(umad);
    const size_t total = header.length;
    *length = int(total - sizeof header);
    // As with the kernel, the caller now has the first segment and the size to come back with.
    if (total > room) return fail(ENOSPC);
    for (size_t done = 0; done < total; done += chunk_size)
        if (TEMP_FAILURE_RETRY(recv(portid, static_cast<char*>(umad) + done, total - done, 0)) <= 0)
            return fail(EIO);
    return int(header.agent_id);
}
