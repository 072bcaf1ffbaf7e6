sources += files(
  'control_loop.cpp',
  'control_thread.cpp',
  'dpdk.cpp',
  'error.cpp',
  'gate.cpp',
  'log.cpp',
)
