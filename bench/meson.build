executable('bench_crc', 'crc.cpp', dependencies: [ipath, dependency('benchmark')])
executable('core_distance', 'core_distance.cpp', dependencies: dependency('threads'))
executable('bench_verbs', files('verbs/idle_provider.cpp', 'verbs/main.cpp'), dependencies: [ipath, mock_verbs])
executable('bench_router', 'eal_main.cpp', 'forwarding.cpp', 'route_table.cpp',
  dependencies: [router, dependency('benchmark')],
)
executable('bench_rdma_cm', 'rdma_cm.cpp', dependencies: ipath)
subdir('traffic')
executable('bench_kernels', 'eal_main.cpp',
  files('kernels/packets.cpp', 'kernels/rig.cpp', 'kernels/scaling.cpp', 'kernels/verbs.cpp'),
  dependencies: [ipath, dependency('benchmark')],
)
