stand_in = shared_module('ipath_umad', 'stand_in.cpp',
  include_directories: includes,
  dependencies: dependency('libibumad'),
)

ipath_run_sources = files('rmpp.cpp', 'user_agent.cpp')
ipath_run_includes = include_directories('.')

executable('ipath-run', 'main.cpp', 'umad_server.cpp', ipath_run_sources,
  cpp_args: '-DSTAND_IN="libipath_umad.so"',
  dependencies: [ipath, dependency('CLI11', include_type: 'system')],
)
