router_library = static_library('ipoib-fwd',
  files(
    'cli/client.cpp',
    'config/infiniband.cpp',
    'config/parse.cpp',
    'config/print.cpp',
    'config/rules.cpp',
    'config/section.cpp',
    'control/captures.cpp',
    'control/commands.cpp',
    'control/control_socket.cpp',
    'control/daemon.cpp',
    'control/devices.cpp',
    'control/host.cpp',
    'control/metrics.cpp',
    'control/report.cpp',
    'control/route_table.cpp',
    'control/routed_port.cpp',
    'control/router.cpp',
    'datapath/forwarder.cpp',
    'datapath/headers.cpp',
    'datapath/lane.cpp',
    'datapath/prefix_trie.cpp',
    'datapath/punts.cpp',
    'datapath/run.cpp',
    'datapath/worker.cpp',
    'kernel/kernel_routes.cpp',
    'kernel/mirror.cpp',
    'kernel/netlink.cpp',
    'kernel/route_messages.cpp',
    'kernel/tap.cpp',
  ),
  dependencies: [
    ipath,
    dependency('libmnl'),
    dependency('libpcap'),
    dependency('libsystemd'),
    dependency('nlohmann_json'),
    dependency('prometheus-cpp-core'),
    dependency('prometheus-cpp-pull'),
    dependency('tomlplusplus'),
  ],
)
router = declare_dependency(link_with: router_library, include_directories: '.', dependencies: ipath)

# Parsing the command line is not worth an optimiser's time.
executable('ipoib-fwd', 'cli/main.cpp',
  dependencies: [router, dependency('CLI11')],
  override_options: ['optimization=0'],
  install: true,
)

configure_file(
  input: 'ipoib-fwd.service.in',
  output: 'ipoib-fwd.service',
  configuration: {'bindir': prefix / get_option('bindir')},
  install_dir: 'lib/systemd/system',
)
install_subdir('examples', install_dir: get_option('datadir') / 'ipoib-fwd')
install_man('ipoib-fwd.8')
