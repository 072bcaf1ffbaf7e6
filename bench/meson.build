executable('bench_crc', 'crc.cpp', dependencies: [ipath, dependency('benchmark')])
executable('core_distance', 'core_distance.cpp', dependencies: dependency('threads'))
