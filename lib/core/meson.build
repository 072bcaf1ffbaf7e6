sources += files(
  'control_loop.cpp',
  'control_thread.cpp',
  'dpdk.cpp',
  'dpdk_versions.cpp',
  'error.cpp',
  'ethernet_device.cpp',
  'gate.cpp',
  'log.cpp',
  'simd.cpp',
)
driver_sources += files('ethernet_quirks.cpp', 'memif_guard.cpp', 'packet_sockets.cpp')
