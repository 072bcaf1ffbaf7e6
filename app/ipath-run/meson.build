# The program finds its stand-in beside itself, so both are installed out of the way.
private_folder = prefix / get_option('libexecdir') / 'ipath'

shared_module('ipath_umad', 'stand_in.cpp',
  include_directories: includes,
  dependencies: dependency('libibumad'),
  install: true,
  install_dir: private_folder,
)

ipath_run_sources = files('rmpp.cpp', 'user_agent.cpp')
ipath_run_includes = include_directories('.')

executable('ipath-run', 'main.cpp', 'umad_server.cpp', ipath_run_sources,
  cpp_args: '-DSTAND_IN="libipath_umad.so"',
  dependencies: [ipath, dependency('CLI11', include_type: 'system')],
  install: true,
  install_dir: private_folder,
)
install_symlink('ipath-run',
  pointing_to: run_command(path_from, prefix / get_option('bindir'), private_folder / 'ipath-run', check: true).stdout().strip(),
  install_dir: get_option('bindir'),
)
install_man('ipath-run.1')
