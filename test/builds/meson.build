dpdk_order = static_library('dpdk_order', 'dpdk_order.cpp', dependencies: dpdk, build_by_default: false)

if get_option('b_sanitize') == 'thread'
  # To be preloaded into the system tests' programs.
  shared_module('dpdk_order', link_whole: dpdk_order, dependencies: dpdk)

  # In place of all the unit tests, the files in which threads meet.
  unit_tests = [{'name': 'threads', 'sources': files(
    '../unit/core/gate_test.cpp',
    '../unit/core/lcores_test.cpp',
    '../unit/inet/hold_test.cpp',
    '../unit/link/record_ring_test.cpp',
    '../unit/net_ipoib/frames_test.cpp',
    '../unit/net_ipoib/groups_test.cpp',
    '../unit/net_ipoib/lcores_test.cpp',
    '../unit/net_ipoib/life_cycle_test.cpp',
    '../unit/rdma_cm/lcores_test.cpp',
    '../unit/router/route_table_test.cpp',
    '../unit/transport/states_test.cpp',
  ), 'dependencies': [
    router,
    cpp.find_library('rte_bus_vdev', dirs: dpdk_folder),
    declare_dependency(link_whole: dpdk_order, link_args: '-Wl,--export-dynamic'),
  ]}]
endif
