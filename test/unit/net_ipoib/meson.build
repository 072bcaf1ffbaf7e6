unit_tests += {'name': 'net_ipoib', 'sources': files(
  'controls_test.cpp',
  'exhaustion_test.cpp',
  'frames_test.cpp',
  'groups_test.cpp',
  'lcores_test.cpp',
  'life_cycle_test.cpp',
  'offloads_test.cpp',
  'peers_test.cpp',
), 'dependencies': [
  cpp.find_library('rte_bus_vdev', dirs: dpdk_folder),
]}
