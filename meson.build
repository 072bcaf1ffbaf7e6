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
  # For the -march=corei7 of libdpdk.pc, g++ would split each unaligned access of 32 bytes in two.
  cpp.get_id() == 'gcc' ? ['-mtune=generic'] : [],
  language: 'cpp',
)

if meson.is_subproject()
  # A newer compiler's warnings about our code must not stop somebody else's build.
  add_project_arguments('-Wno-error', language: 'cpp')
endif

# lib/core/memif_guard.cpp and packet_sockets.cpp know two drivers' private structures, up to 24.11.
dpdk = dependency('libdpdk', version: ['>= 22.11', '< 25'], include_type: 'system')
dpdk_folder = dpdk.get_variable('libdir')
fmt = dependency('fmt')

# DPDK's driver headers: the installed ones if there are any, and otherwise those of its source.
driver_arguments = ['-DALLOW_INTERNAL_API']
if not cpp.has_header('ethdev_driver.h', dependencies: dpdk)
  dpdk_source = get_option('dpdk_source')
  if dpdk_source == '' and get_option('wrap_mode') != 'nodownload'
    dpdk_source = run_command(files('dev'), 'driver-headers', check: false).stdout().strip()
  endif
  if dpdk_source == '' or not import('fs').exists(dpdk_source / 'lib/ethdev/ethdev_driver.h')
    error('DPDK is installed without its driver headers; set the option dpdk_source to the source of DPDK',
          dpdk.version(), '(on Debian, ./dev driver-headers fetches it)')
  endif
  foreach folder : ['lib/ethdev', 'lib/eal/include', 'drivers/bus/vdev']
    driver_arguments += '-idirafter' + dpdk_source / folder
  endforeach
endif
dpdk_driver = declare_dependency(compile_args: driver_arguments, dependencies: dpdk)

includes = include_directories('include')
prefix = get_option('prefix')
# Installed links are relative, so that they hold under DESTDIR too.
path_from = [find_program('realpath'), '--canonicalize-missing', '--relative-to']

subdir('lib')
if meson.is_subproject()
  subdir_done()
endif

subdir('app')
subdir('examples')
install_subdir('doc', install_dir: get_option('datadir') / 'doc/ipath-dpdk', strip_directory: true)
if get_option('tests')
  subdir('test')
  subdir('bench')
endif
