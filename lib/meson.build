sources = []
driver_sources = []  # Those that see DPDK's driver headers.
private_dependencies = [cpp.find_library('rte_bus_vdev', dirs: dpdk_folder)]
header_dependencies = [dpdk, fmt, dependency('threads'), dependency('libibverbs')]

subdir('core')
subdir('inet')
subdir('ipath_pmd')
subdir('fabric')
subdir('rdmacm')
subdir('ipoib')
subdir('stack')

driver_interface = static_library('driver_interface', driver_sources,
  include_directories: includes,
  dependencies: [dpdk_driver, fmt],
)

# What applications link. The driver is in it, so that net_ipoib and the native API share ports and the control loop.
libipath = shared_library('ipath', sources,
  link_whole: driver_interface,
  include_directories: includes,
  dependencies: header_dependencies + private_dependencies,
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'libipath.map', '-Wl,-Bsymbolic-functions'],
  link_depends: 'libipath.map',
  version: meson.project_version(),
  install: true,
)
libipath_dep = declare_dependency(
  link_with: libipath,
  include_directories: includes,
  dependencies: header_dependencies + dependency('librdmacm'),
)
meson.override_dependency('libipath', libipath_dep)

# What our own programs and tests link: the same objects, with nothing hidden. They take the driver too. It registers
# before EAL loads any plug-in, so an installed libipath that comes in with one stays unused.
ipath = declare_dependency(
  link_with: static_library('ipath_internal',
    objects: [libipath.extract_all_objects(recursive: false), driver_interface.extract_all_objects(recursive: false)],
    dependencies: private_dependencies,
  ),
  link_args: '-Wl,--undefined=rte_pmd_ipoib_get_info',
  include_directories: includes,
  dependencies: header_dependencies,
)

subdir('ipoib/ethdev')

import('pkgconfig').generate(
  name: 'libipath',
  description: 'InfiniBand for DPDK applications: IPoIB, verbs and the RDMA CM',
  libraries: ['-L${libdir}', '-lipath', '-pthread'],
  requires: ['libdpdk', 'libibverbs', 'librdmacm'],
)

# The public headers, and those that they include. libipath.map lists what they declare.
install_headers(
  'core/bytes.hpp',
  'core/clock.hpp',
  'core/control_loop.hpp',
  'core/control_thread.hpp',
  'core/counters.hpp',
  'core/dpdk.hpp',
  'core/error.hpp',
  'core/file_descriptor.hpp',
  'core/gate.hpp',
  'core/pinned.hpp',
  'core/subscription.hpp',
  'fabric/port_registry.hpp',
  'inet/address.hpp',
  'inet/interface.hpp',
  'ipath_pmd/port/connected_channel.hpp',
  'ipath_pmd/port/datagram_channel.hpp',
  'ipath_pmd/port/port.hpp',
  'ipath_pmd/port/verbs.hpp',
  'ipath_pmd/roce/options.hpp',
  'ipath_pmd/wire/cm_messages.hpp',
  'ipath_pmd/wire/headers.hpp',
  'ipath_pmd/wire/mad.hpp',
  'ipath_pmd/wire/packet.hpp',
  'ipath_pmd/wire/types.hpp',
  'ipoib/interface.hpp',
  'ipoib/listing.hpp',
  'ipoib/options.hpp',
  'rdmacm/ib_cm.hpp',
  'rdmacm/network.hpp',
  'rdmacm/parameters.hpp',
  'rdmacm/provider.hpp',
  'rdmacm/rdma_cm.hpp',
  'rdmacm/sa_client.hpp',
  'rdmacm/soft_provider.hpp',
  'rte_pmd_ipoib.h',
  'stack/stack.hpp',
  subdir: 'ipath',
  preserve_path: true,
)
