sources += files(
  'control_loop.cpp',
  'control_thread.cpp',
  'dpdk.cpp',
  'error.cpp',
  'ethernet_device.cpp',
  'gate.cpp',
  'log.cpp',
  'simd.cpp',
)

# The one file of the library that sees DPDK's driver headers.
private_dependencies += declare_dependency(
  link_whole: static_library('ethernet_quirks', 'ethernet_quirks.cpp',
    include_directories: includes,
    dependencies: [dpdk_driver, fmt],
  ),
)
