#include "ipath/ipath_pmd/verbs/mad_file.hpp"

#include <fmt/core.h>
#include <infiniband/umad.h>
#include <infiniband/umad_types.h>

#include "ipath/core/error.hpp"
#include "ipath/ipath_pmd/verbs/umad_address.hpp"

namespace ipath::verbs {
namespace {

// The kernel passes a response on only while it is waiting for one, and meanwhile refuses a request with the
// same transaction ID. So this is longer than a busy SA takes, and ends before the SA client's second retry.
constexpr int response_window_ms = 700;

// ib_user_mad, which ends in an array of no length, and the MAD after it.
struct alignas(ib_user_mad) Message {
    ib_user_mad& envelope() { return *reinterpret_cast<ib_user_mad*>(header.data()); }

    std::array<uint8_t, sizeof(ib_user_mad)> header{};
    Mad mad{};
};

bool expects_response(const MadHeader& header) {
    return !header.is_response() && header.method != UMAD_METHOD_SEND;
}

int open_node(const std::string& device, uint8_t number) {
    errno = 0;
    const int fd = umad_open_port(device.c_str(), number);
    if (fd >= 0) return fd;
    // It returns -EIO for any failure of open(2), whose errno it leaves.
    const int code = fd == -EIO && errno != 0 ? errno : -fd;
    throw SetupError::from_errno(
        code, fmt::format("open the umad node of {}/{}", device, number),
        code == EACCES || code == EPERM
            ? "give this user read and write access to /dev/infiniband/umad*, which by default only root has"
            : "run `modprobe ib_umad`, and in a container pass /dev/infiniband in");
}

}  // namespace

class MadFile::Agent final : public MadAgent {
public:
    Agent(MadFile& file, Options options) : file_{file}, options_{std::move(options)} {
        umad_reg_attr wanted{.mgmt_class = options_.management_class,
                             .mgmt_class_version = options_.class_version};
        for (const uint8_t method : options_.served_methods)
            wanted.method_mask[method / 64 % 2] |= uint64_t{1} << method % 64;
        if (const int code = umad_register2(file.fd_, &wanted, &id_))
            throw SetupError::from_errno(
                code,
                fmt::format("serve management class {:#04x} on {}", wanted.mgmt_class, file.port_.name()),
                "stop the program, or unload the kernel module, that serves it");
        file_.agents_[id_] = this;
    }
    ~Agent() override {
        file_.agents_.erase(id_);
        umad_unregister(file_.fd_, int(id_));
    }

    void send(const Mad& mad, const MadAddress& to) override {
        Message message{.mad = mad};
        message.envelope().addr = to_umad(to);
        const int window = expects_response(mad.header) ? response_window_ms : 0;
        const bool sent = umad_send(file_.fd_, int(id_), &message, sizeof mad, window, 0) == 0;
        const bool repeated = window > 0 && errno == EINVAL;
        using enum MadEvent;
        file_.events_.add(sent ? tx_mads : repeated ? tx_mads_still_awaited : tx_drop_mad_refused);
    }

    [[nodiscard]] const Options& options() const { return options_; }

private:
    MadFile& file_;
    Options options_;
    uint32_t id_ = 0;
};

MadFile::MadFile(const Port& port, const std::string& device, uint8_t number)
    : port_{port}, fd_{open_node(device, number)}, watch_{port.loop().watch(fd_, [this] { read(); })} {}

MadFile::~MadFile() {
    watch_.reset();
    umad_close_port(fd_);
}

std::unique_ptr<MadAgent> MadFile::open_agent(MadAgent::Options options) {
    if (options.is_subnet_manager)
        throw SetupError{port_.name() + " is on a real fabric, where we never run a subnet manager",
                         "use OpenSM or the switch's own", ENOTSUP};
    return std::make_unique<Agent>(*this, std::move(options));
}

// One MAD a turn, since its agent may end the port.
void MadFile::read() {
    Message message;
    int size = sizeof message.mad;
    const int id = umad_recv(fd_, &message, &size, 0);
    if (id < 0) {
        if (id != -EAGAIN && id != -EINTR) watch_.reset();  // The device has gone.
        return;
    }
    // A status marks a request of ours whose window has closed.
    const auto agent = agents_.find(id);
    if (message.envelope().status != 0 || agent == agents_.end()) return;
    events_.add(MadEvent::rx_mads);
    if (const auto received = agent->second->options().received)
        received(message.mad, from_umad(message.envelope().addr, port_.attributes()));
}

}  // namespace ipath::verbs
