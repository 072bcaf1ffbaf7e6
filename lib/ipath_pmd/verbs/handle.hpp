#pragma once

#include <memory>

#include <infiniband/verbs.h>

namespace ipath::verbs {

// These fail only for an object that is still in use, which the order of members rules out, or on a device
// that has gone, where the kernel has freed it already.
struct Destroy {
    void operator()(ibv_context* context) const { ibv_close_device(context); }
    void operator()(ibv_pd* domain) const { ibv_dealloc_pd(domain); }
    void operator()(ibv_td* domain) const { ibv_dealloc_td(domain); }
    void operator()(ibv_mr* region) const { ibv_dereg_mr(region); }
    void operator()(ibv_comp_channel* channel) const { ibv_destroy_comp_channel(channel); }
    void operator()(ibv_cq* cq) const { ibv_destroy_cq(cq); }
    void operator()(ibv_qp* qp) const { ibv_destroy_qp(qp); }
    void operator()(ibv_srq* srq) const { ibv_destroy_srq(srq); }
    void operator()(ibv_ah* address) const { ibv_destroy_ah(address); }
};

template <class T>
using Handle = std::unique_ptr<T, Destroy>;

}  // namespace ipath::verbs
