# It links none of the product, because its driver is loaded into l3fwd too.
generator = declare_dependency(
  link_with: static_library('generator', 'generator.cpp',
    include_directories: includes,
    dependencies: [dpdk, dependency('libpcap')],
  ),
  include_directories: includes,
)
shared_library('rte_net_generator', 'driver.cpp',
  dependencies: [generator, dpdk_driver, cpp.find_library('rte_bus_vdev', dirs: dpdk_folder)],
)

# Parsing the command line is not worth an optimiser's time.
executable('bench_traffic', 'main.cpp',
  link_with: static_library('tester', 'tester.cpp', dependencies: [generator, ipath]),
  dependencies: [ipath, dependency('CLI11', include_type: 'system')],
  override_options: ['optimization=0'],
)
