sources = []
private_dependencies = []
public_dependencies = [dpdk, fmt, dependency('threads'), dependency('libibverbs')]

subdir('core')
subdir('inet')
subdir('ipath_pmd')
subdir('fabric')
subdir('rdmacm')
subdir('ipoib')
subdir('stack')

libipath = shared_library('ipath', sources,
  include_directories: includes,
  dependencies: public_dependencies + private_dependencies,
  version: meson.project_version(),
  install: true,
)
ipath = declare_dependency(link_with: libipath, include_directories: includes, dependencies: public_dependencies)

subdir('ipoib/ethdev')
