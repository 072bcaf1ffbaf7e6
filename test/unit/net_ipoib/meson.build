unit_tests += {'name': 'net_ipoib', 'sources': files(
  'frames_test.cpp',
  'groups_test.cpp',
  'life_cycle_test.cpp',
  'offloads_test.cpp',
), 'dependencies': [
  declare_dependency(link_with: net_ipoib),
  cpp.find_library('rte_bus_vdev'),
]}
