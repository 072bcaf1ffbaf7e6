unit_tests += {'name': 'inet', 'dependencies': cpp.find_library('rte_net_ring', dirs: dpdk_folder), 'sources': files(
  'ethernet_ports_test.cpp',
  'ethernet_test.cpp',
  'hold_test.cpp',
  'messages_test.cpp',
  'resolver_test.cpp',
)}
