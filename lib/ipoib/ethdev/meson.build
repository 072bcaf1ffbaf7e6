# The plug-in that brings libipath, and with it the driver, into a program that was not linked with it.

libdir = prefix / get_option('libdir')
net_ipoib = shared_library('rte_net_ipoib', 'plug_in.cpp',
  name_suffix: 'so.' + meson.project_version().split('.')[0],
  dependencies: libipath_dep,
  # EAL refuses a plug-in below a world-writable folder, so a copy has to find libipath from anywhere.
  build_rpath: meson.project_build_root() / 'lib',
  # One that fails to load stops every DPDK program on the machine, so it must not wait for ldconfig.
  install_rpath: prefix == '/usr' ? '' : '$ORIGIN',
  install: true,
)
plug_in_file = import('fs').name(net_ipoib.full_path())

custom_target(input: net_ipoib, output: 'librte_net_ipoib.so',
  command: ['cp', '--remove-destination', '@INPUT@', '@OUTPUT@'],
  build_by_default: true,
)

# An installation in a private prefix, or as part of another project, leaves the machine's DPDK alone.
pmd_dir = get_option('pmd_dir')
if pmd_dir == ''
  pmd_dir = cpp.get_define('RTE_EAL_PMD_PATH', prefix: '#include <rte_config.h>', dependencies: dpdk).strip('"')
  if meson.is_subproject() or not (prefix == '/usr/local' or pmd_dir.startswith(prefix + '/'))
    pmd_dir = libdir / 'dpdk' / import('fs').name(pmd_dir)
  endif
endif
pmd_dir = prefix / pmd_dir
summary('net_ipoib is installed in', pmd_dir)

install_symlink('librte_net_ipoib.so', pointing_to: plug_in_file, install_dir: libdir)
install_symlink('librte_net_ipoib.so',
  pointing_to: run_command(path_from, pmd_dir, libdir, check: true).stdout().strip() / plug_in_file,
  install_dir: pmd_dir,
)
