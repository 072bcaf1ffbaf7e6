executable('bench_crc', 'crc.cpp', dependencies: [ipath, dependency('benchmark')])
