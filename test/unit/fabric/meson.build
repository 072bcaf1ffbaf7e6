unit_tests += {'name': 'fabric', 'sources': files(
  'cable_test.cpp',
  'subnet_test.cpp',
  'switch_test.cpp',
), 'dependencies': [
  cpp.find_library('rte_bus_vdev', dirs: dpdk_folder),
  cpp.find_library('rte_net_ring', dirs: dpdk_folder),
]}
