# Debian's libdpdk-dev leaves out the headers that a driver needs, though it exports their symbols.
driver_arguments = ['-DALLOW_INTERNAL_API']
if not cpp.has_header('ethdev_driver.h', dependencies: dpdk)
  dpdk_source = get_option('dpdk_source')
  if not import('fs').exists(dpdk_source / 'lib/ethdev/ethdev_driver.h')
    error('DPDK\'s driver headers are not installed; run ./dev build, or set -Ddpdk_source to the source of DPDK',
          dpdk.version())
  endif
  foreach folder : ['lib/ethdev', 'lib/eal/include', 'drivers/bus/vdev']
    driver_arguments += '-idirafter' + dpdk_source / folder
  endforeach
endif

net_ipoib = shared_library('rte_net_ipoib',
  files(
    'advisor.cpp',
    'aliases.cpp',
    'arguments.cpp',
    'bridge.cpp',
    'device.cpp',
    'frame_link.cpp',
    'mac.cpp',
    'offloads.cpp',
    'rx_queue.cpp',
    'snooping.cpp',
    'statistics.cpp',
    'too_big_errors.cpp',
    'translator.cpp',
    'tx_queue.cpp',
  ),
  link_whole: static_library('net_ipoib_shell', 'driver.cpp', cpp_args: driver_arguments, dependencies: ipath),
  dependencies: [ipath, cpp.find_library('rte_bus_vdev')],
  # EAL refuses a plug-in below a world-writable folder, so a copy has to find libipath from anywhere.
  build_rpath: meson.project_build_root() / 'lib',
  install: true,
)
