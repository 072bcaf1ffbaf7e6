#include <fcntl.h>
#include <infiniband/umad.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "mock_verbs/mock_queues.hpp"

namespace ipath::test {
namespace {

MockAdapter* current = nullptr;
ibv_device device{.name = "mock0", .dev_name = "uverbs9"};
uint32_t serial = 0x100;

std::nullptr_t refuse(int code) {
    errno = code;
    return nullptr;
}

// As the kernel's event files do, it gives EIO once the device has gone.
int read_event(int fd, void* event, size_t size) {
    const ssize_t got = read(fd, event, size);
    if (got == 0) errno = EIO;
    if (got <= 0) return -1;
    ++adapter().unacknowledged;
    return 0;
}

MockCq* create_cq(ibv_context* context, int depth, ibv_comp_channel* channel) {
    return new MockCq{{.context = context, .channel = channel, .cqe = depth}};
}

ibv_qp* create_qp(ibv_pd* domain, const ibv_qp_init_attr& wanted) {
    if (wanted.cap.max_inline_data > adapter().features.max_inline) return refuse(EINVAL);
    auto* qp = new MockQp{{{.context = domain->context,
                            .send_cq = wanted.send_cq,
                            .recv_cq = wanted.recv_cq,
                            .qp_num = ++serial,
                            .qp_type = wanted.qp_type}},
                          wanted.cap};
    adapter().qps.insert(qp);
    return &qp->qp_base;
}

int query_port(ibv_context*, uint8_t number, ibv_port_attr* attributes, size_t) {
    *attributes = adapter().ports.at(number - 1).attributes;
    return adapter().removed ? EIO : 0;
}

void offer_extended_calls(verbs_context& provider) {
    provider.create_cq_ex = [](ibv_context* context, ibv_cq_init_attr_ex* wanted) -> ibv_cq_ex* {
        MockCq* cq = create_cq(context, int(wanted->cqe), wanted->channel);
        install_extended_calls(*cq);
        return cq;
    };
    provider.create_qp_ex = [](ibv_context*, ibv_qp_init_attr_ex* wanted) {
        ibv_qp* qp = create_qp(wanted->pd, *reinterpret_cast<ibv_qp_init_attr*>(wanted));
        if (qp != nullptr) install_extended_calls(*reinterpret_cast<MockQp*>(qp));
        return qp;
    };
}

}  // namespace

MockAdapter& adapter() { return *current; }

void expect(bool holds, const char* violation) {
    if (!holds) adapter().violations.emplace_back(violation);
}

Gid gid_of(int port, int index) { return Gid::of(Guid{adapter().ports.at(port - 1).guids.at(index)}); }

MockAdapter::MockAdapter(Features wanted) : features{std::move(wanted)} {
    current = this;
    device.ibdev_path[features.sysfs.copy(device.ibdev_path, sizeof device.ibdev_path - 1)] = 0;
    for (uint16_t number = 1; number <= 2; ++number)
        ports[number - 1] = {.attributes = {.state = IBV_PORT_ACTIVE,
                                            .max_mtu = IBV_MTU_4096,
                                            .active_mtu = IBV_MTU_4096,
                                            .gid_tbl_len = 2,
                                            .pkey_tbl_len = 2,
                                            .lid = number,
                                            .sm_lid = 1,
                                            .active_width = 2,
                                            .active_speed = 32,
                                            .link_layer = IBV_LINK_LAYER_INFINIBAND},
                             .guids = {0x0002'c903'0000'0000U + number, 0}};
}

MockAdapter::~MockAdapter() {
    for (const int pipe : event_pipes) close(pipe);
    current = nullptr;
}

void MockAdapter::raise(ibv_event_type type, int port) const {
    const ibv_async_event event{.element = {.port_num = port}, .event_type = type};
    expect(write(event_pipes.back(), &event, sizeof event) > 0, "lost an event");
}

void MockAdapter::remove() {
    raise(IBV_EVENT_DEVICE_FATAL, 0);
    for (const int pipe : std::exchange(event_pipes, {})) close(pipe);
    removed = true;
}

void MockAdapter::release_sends() {
    hold_sends = false;
    for (MockQp* qp : qps) run_sends(*qp);
}

}  // namespace ipath::test

// A program's own definitions come before those of the shared libraries.
using namespace ipath::test;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ibv_device** ibv_get_device_list(int* count) {
    static std::array<ibv_device*, 2> list{&device};
    if (current == nullptr) return refuse(ENOSYS);
    *count = 1;
    return list.data();
}
void ibv_free_device_list(ibv_device**) {}

ibv_context* ibv_open_device(ibv_device* which) {
    std::array<int, 2> events{};
    if (pipe2(events.data(), O_CLOEXEC) != 0) return nullptr;
    adapter().event_pipes.push_back(events[1]);
    auto* provider =
        new verbs_context{.query_port = query_port,
                          .sz = sizeof(verbs_context),
                          .context = {.device = which,
                                      .async_fd = events[0],
                                      .abi_compat = __VERBS_ABI_IS_EXTENDED}};  // NOLINT(*-int-to-ptr)
    install_data_path(provider->context.ops);
    if (adapter().features.extended_calls) offer_extended_calls(*provider);
    if (adapter().features.thread_domains) {
        provider->alloc_td = [](ibv_context* context, ibv_td_init_attr*) { return new ibv_td{context}; };
        provider->dealloc_td = [](ibv_td* domain) { return delete domain, 0; };
        provider->alloc_parent_domain = [](ibv_context* context, ibv_parent_domain_init_attr*) {
            return new ibv_pd{context};
        };
    }
    return &provider->context;
}
int ibv_close_device(ibv_context* context) {
    expect(adapter().qps.empty() && adapter().regions.empty() && adapter().address_handles.empty(),
           "the device was closed before what was made on it");
    expect(adapter().unacknowledged == 0, "an event was not acknowledged");
    close(context->async_fd);
    return delete verbs_get_ctx(context), 0;
}

int ibv_query_device(ibv_context*, ibv_device_attr* limits) {
    *limits = {.vendor_id = adapter().features.vendor,
               .device_cap_flags = adapter().features.checksums ? unsigned{IBV_DEVICE_UD_IP_CSUM} : 0,
               .max_sge = 30,
               .max_cqe = 65536,
               .max_srq = 16,
               .phys_port_cnt = 2};
    return 0;
}
int ibv_query_gid(ibv_context*, uint8_t port, int index, ibv_gid* gid) {
    return ipath::store(gid, gid_of(port, index)), 0;
}
int ibv_query_pkey(ibv_context*, uint8_t port, int index, __be16* pkey) {
    return *pkey = htobe16(adapter().ports.at(port - 1).pkeys.at(index)), 0;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
    return read_event(context->async_fd, event, sizeof *event);
}
void ibv_ack_async_event(ibv_async_event*) { --adapter().unacknowledged; }

ibv_pd* ibv_alloc_pd(ibv_context* context) { return new ibv_pd{context}; }
int ibv_dealloc_pd(ibv_pd* domain) { return delete domain, 0; }

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* address, size_t size, uint64_t, unsigned) {
    if (adapter().register_error != 0) return refuse(adapter().register_error);
    auto* region = new ibv_mr{.pd = domain, .addr = address, .length = size, .lkey = ++serial};
    adapter().regions.insert(region);
    return region;
}
int ibv_dereg_mr(ibv_mr* region) { return adapter().regions.erase(region), delete region, 0; }

ibv_ah* ibv_create_ah(ibv_pd*, ibv_ah_attr* attributes) {
    if (adapter().removed) return refuse(EIO);
    auto* address = new MockAh{{}, *attributes};
    adapter().address_handles.insert(address);
    return address;
}
int ibv_destroy_ah(ibv_ah* address) {
    return adapter().address_handles.erase(address), delete static_cast<MockAh*>(address), 0;
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
    std::array<int, 2> events{};
    if (pipe2(events.data(), O_CLOEXEC) != 0) return nullptr;
    return new MockChannel{{.context = context, .fd = events[0]}, events[1]};
}
int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
    close(channel->fd);
    close(static_cast<MockChannel*>(channel)->writer);
    return delete static_cast<MockChannel*>(channel), 0;
}
int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void**) {
    return read_event(channel->fd, static_cast<void*>(cq), sizeof(void*));
}
void ibv_ack_cq_events(ibv_cq*, unsigned count) { adapter().unacknowledged -= int(count); }

ibv_cq* ibv_create_cq(ibv_context* context, int depth, void*, ibv_comp_channel* channel, int) {
    return ibv_cq_ex_to_cq(create_cq(context, depth, channel));
}
int ibv_destroy_cq(ibv_cq* cq) { return delete reinterpret_cast<MockCq*>(cq), 0; }

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* wanted) { return create_qp(domain, *wanted); }
ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) { return reinterpret_cast<MockQp*>(qp); }
int ibv_destroy_qp(ibv_qp* handle) {
    auto* qp = reinterpret_cast<MockQp*>(handle);
    expect(qp->groups.empty(), "a QP was destroyed while it was attached");
    return adapter().qps.erase(qp), delete qp, 0;
}
int ibv_modify_qp(ibv_qp* handle, ibv_qp_attr* attributes, int) {
    auto* qp = reinterpret_cast<MockQp*>(handle);
    if (adapter().removed) return EIO;
    if (attributes->qp_state == IBV_QPS_RESET) {
        qp->sends.clear();
        qp->receives.clear();
    } else if (attributes->qp_state != handle->state + 1) {
        return EINVAL;
    }
    if (attributes->qp_state == IBV_QPS_INIT) qp->attributes = *attributes;
    handle->state = attributes->qp_state;
    return 0;
}
int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* group, uint16_t) {
    return reinterpret_cast<MockQp*>(qp)->groups.insert(ipath::load<ipath::Gid>(group)), 0;
}
int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* group, uint16_t) {
    return reinterpret_cast<MockQp*>(qp)->groups.erase(ipath::load<ipath::Gid>(group)) == 1 ? 0 : EINVAL;
}

int umad_open_port(const char*, int) {
    errno = adapter().umad_error;
    return errno != 0 ? -EIO : eventfd(0, EFD_CLOEXEC);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
