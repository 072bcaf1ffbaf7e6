#pragma once

#include <infiniband/verbs.h>

namespace ipath::bench {

// Makes the data path of a mock device do nothing: it walks the requests, completes each send at once, and
// says that `message_size` bytes have arrived in each receive buffer. It serves one receiving and one sending
// QP.
void do_nothing(ibv_context* context, uint32_t message_size);

}  // namespace ipath::bench
