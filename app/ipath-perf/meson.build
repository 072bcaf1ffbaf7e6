executable('ipath-perf',
  files(
    'main.cpp',
    'rendezvous.cpp',
    'session.cpp',
  ),
  dependencies: [ipath, dependency('CLI11', include_type: 'system')],
  install: true,
)
install_man('ipath-perf.1')
