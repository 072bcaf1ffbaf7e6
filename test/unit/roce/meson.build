unit_tests += {'name': 'roce', 'sources': files(
  'link_test.cpp',
  'packet_test.cpp',
), 'dependencies': [
  cpp.find_library('rte_bus_vdev', dirs: dpdk_folder),
  cpp.find_library('rte_net_ring', dirs: dpdk_folder),
]}
