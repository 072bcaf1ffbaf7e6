executable('ipath-fabric',
  files(
    'forwarder.cpp',
    'main.cpp',
    'telemetry.cpp',
  ),
  dependencies: [ipath, dependency('CLI11', include_type: 'system')],
  install: true,
)
install_man('ipath-fabric.1')
