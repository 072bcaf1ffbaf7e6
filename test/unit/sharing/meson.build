# A sanitizer's own shadow memory and counters are shared by everything.
if get_option('b_sanitize') == 'none'
  unit_tests += {'name': 'sharing', 'dependencies': [router, cpp.find_library('rte_net_ring', dirs: dpdk_folder)], 'sources': files(
    'access_trace.cpp',
    'sharing_test.cpp',
  )}
endif
