#include "ipath/ipath_pmd/verbs/device.hpp"

#include <filesystem>

#include <fcntl.h>
#include <rte_malloc.h>
#include <sys/resource.h>

#include "ipath/core/log.hpp"
#include "ipath/ipath_pmd/verbs/pool_registry.hpp"

namespace ipath::verbs {
namespace {

Handle<ibv_context> open_context(const std::string& name) {
    int count = 0;
    const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list{ibv_get_device_list(&count),
                                                                    ibv_free_device_list};
    std::string others;
    for (ibv_device* device : std::span{list.get(), list ? size_t(count) : 0}) {
        if (name != ibv_get_device_name(device)) {
            others += fmt::format("{}{}", others.empty() ? "" : ", ", ibv_get_device_name(device));
            continue;
        }
        if (Handle<ibv_context> context{ibv_open_device(device)}) return context;
        throw SetupError::from_errno(
            errno, "open " + name,
            fmt::format("give this user read and write access to /dev/infiniband/{}", +device->dev_name));
    }
    throw SetupError{"there is no RDMA device called " + name,
                     others.empty() ? "this host has none: load the adapter's driver and ib_uverbs, install "
                                      "ibverbs-providers, and check with ibv_devices"
                                    : "use one of " + others,
                     ENODEV};
}

}  // namespace

std::shared_ptr<Device> Device::open(ControlLoop& loop, const std::string& name) {
    static std::mutex mutex;
    static std::map<std::pair<const ControlLoop*, std::string>, std::weak_ptr<Device>> devices;
    const std::scoped_lock lock{mutex};
    std::erase_if(devices, [](const auto& entry) { return entry.second.expired(); });
    auto& shared = devices[{&loop, name}];
    auto device = shared.lock();
    if (!device || device->removed()) shared = device = std::shared_ptr<Device>{new Device{loop, name}};
    return device;
}

Device::Device(ControlLoop& loop, std::string name)
    : loop_{loop}, name_{std::move(name)}, context_{open_context(name_)}, domain_{ibv_alloc_pd(context())} {
    if (!domain_) throw refusal(errno, "allocate a protection domain");
    if (const int code = ibv_query_device(context(), &limits_)) throw refusal(code, "read the limits");
    pools_ = std::make_unique<PoolRegistry>(*this, domain());
    watch_ = watch_without_blocking(loop, context_->async_fd, [this] { read_events(); });
}

Device::~Device() = default;

bool Device::may_use_extended_calls() const {
    // In rdma-core 44, Soft-RoCE accepts them, but miscounts gather lists and skips a completion whenever a
    // poll empties the queue. It would gain nothing from them either: each post is a system call.
    constexpr uint32_t soft_roce = 0xff'ffff;
    return limits_.vendor_id != soft_roce;
}

bool Device::offloads_datagram_checksums() const {
    // mlx5 has the capability too, but for the kernel's kind of QP: on ours it ignores the flag.
    std::error_code no_driver;
    const std::filesystem::path sysfs{+context_->device->ibdev_path};
    return (limits_.device_cap_flags & IBV_DEVICE_UD_IP_CSUM) != 0 &&
           read_symlink(sysfs / "device/driver", no_driver).filename() == "mlx4_core";
}

void Device::read_events() {
    const auto alive = shared_from_this();
    ibv_async_event event{};
    while (ibv_get_async_event(context(), &event) == 0) {
        ibv_ack_async_event(&event);
        log::debug("{}: {}", name_, ibv_event_type_str(event.event_type));
        if (event.event_type == IBV_EVENT_DEVICE_FATAL) {
            errno = EIO;
            break;
        }
        events_.emit(event);
    }
    if (errno == EAGAIN || errno == EINTR) return;
    // From now on the descriptor is always ready, and always fails.
    watch_.reset();
    events_.emit({.event_type = IBV_EVENT_DEVICE_FATAL});
}

Handle<ibv_mr> Device::register_memory(MutableBytes memory, unsigned access, ibv_pd* in) const {
    if (in == nullptr) in = domain();
    if (Handle<ibv_mr> region{ibv_reg_mr(in, memory.data(), memory.size(), access)}) return region;
    const int code = errno;
    throw refusal(code, fmt::format("register {} KiB of memory", round_up(memory.size(), 1024) / 1024));
}

SetupError Device::refusal(int code, const std::string& action) const {
    rlimit memlock{};
    getrlimit(RLIMIT_MEMLOCK, &memlock);
    // A limit of 0 gives EPERM, and any other ENOMEM.
    const bool limited = (code == ENOMEM || code == EPERM) && memlock.rlim_cur != RLIM_INFINITY;
    return SetupError::from_errno(
        code, action + " on " + name_,
        limited ? fmt::format("the memlock limit is {} KiB: lift it with `ulimit -l unlimited` or "
                              "LimitMEMLOCK=infinity, or grant CAP_IPC_LOCK",
                              memlock.rlim_cur / 1024)
                : "see the kernel's log (dmesg) for the driver's reason");
}

RegisteredBuffer::RegisteredBuffer(const Device& device, size_t size, int socket)
    : memory_{static_cast<uint8_t*>(rte_zmalloc_socket(nullptr, size, cache_line, socket)), rte_free} {
    if (!memory_)
        throw SetupError::from_errno(ENOMEM, fmt::format("allocate {} bytes for {}", size, device.name()),
                                     "reserve more hugepages, or raise EAL's -m");
    region_ = device.register_memory({data(), size}, IBV_ACCESS_LOCAL_WRITE);
}

Subscription watch_without_blocking(ControlLoop& loop, int fd, std::function<void()> ready) {
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    return loop.watch(fd, std::move(ready));
}

}  // namespace ipath::verbs
