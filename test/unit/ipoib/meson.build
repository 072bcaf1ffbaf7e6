unit_tests += {'name': 'ipoib', 'sources': files('interface_test.cpp')}
unit_tests += {
  'name': 'net_ipoib',
  'sources': files('ethdev_test.cpp'),
  'dependencies': cpp.find_library('rte_bus_vdev'),
}
