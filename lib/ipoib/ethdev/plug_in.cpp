// librte_net_ipoib.so. The driver is in libipath and registers itself when that is loaded, so all that the
// plug-in has to do is to need it.

#include "ipath/rte_pmd_ipoib.h"

namespace {
[[gnu::used]] const auto needs_libipath = &rte_pmd_ipoib_get_info;
}
