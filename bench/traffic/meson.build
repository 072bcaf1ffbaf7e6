generator = static_library('generator', 'generator.cpp', dependencies: [ipath, dependency('libpcap')])
tester = static_library('tester', 'tester.cpp', link_with: generator, dependencies: ipath)

shared_library('rte_net_generator', 'driver.cpp',
  link_with: generator,
  dependencies: [ipath, dpdk_driver, cpp.find_library('rte_bus_vdev')],
)
# Parsing the command line is not worth an optimiser's time.
executable('bench_traffic', 'main.cpp',
  link_with: tester,
  dependencies: [ipath, dependency('CLI11', include_type: 'system')],
  override_options: ['optimization=0'],
)
