project('ipath-dpdk', 'cpp',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>= 1.0',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=2', 'werror=true'],
)

cpp = meson.get_compiler('cpp')
add_project_arguments(
  '-DALLOW_EXPERIMENTAL_API',
  '-DRTE_USE_C11_MEM_MODEL',
  '-fno-semantic-interposition',
  # Headers are read through casts of packet bytes, as in DPDK itself.
  '-fno-strict-aliasing',
  # Designated initializers leave out the fields that keep their defaults.
  '-Wno-missing-field-initializers',
  # Without it, a prefetch for writing is only a prefetch for reading.
  cpp.get_supported_arguments('-mprfchw'),
  language: 'cpp',
)

dpdk = dependency('libdpdk', version: '>= 22.11', include_type: 'system')
fmt = dependency('fmt')

# DPDK's driver headers: the installed ones if there are any, and otherwise the source tree's.
driver_arguments = ['-DALLOW_INTERNAL_API']
if not cpp.has_header('ethdev_driver.h', dependencies: dpdk)
  if get_option('dpdk_source') == ''
    error('DPDK is installed without its driver headers; run ./dev build, or pass -Ddpdk_source=FOLDER')
  endif
  foreach folder : ['lib/ethdev', 'lib/eal/include', 'drivers/bus/vdev']
    driver_arguments += '-idirafter' + get_option('dpdk_source') / folder
  endforeach
endif
dpdk_driver = declare_dependency(compile_args: driver_arguments, dependencies: dpdk)

includes = include_directories('include')

subdir('lib')
subdir('app')
subdir('examples')
if get_option('tests')
  subdir('test')
  subdir('bench')
endif
