gtest = [dependency('gtest'), dependency('gmock')]

test_support = declare_dependency(
  link_whole: static_library('test_support',
    files(
      'support/captures.cpp',
      'support/main.cpp',
      'support/scarcity.cpp',
      'support/simulator.cpp',
      'support/vector_widths.cpp',
    ),
    cpp_args: '-DDEFAULT_SHARED="@0@/../shared"'.format(meson.project_source_root()),
    include_directories: include_directories('.'),
    dependencies: [ipath, gtest, dependency('libpcap')],
    override_options: ['optimization=0'],
  ),
  include_directories: include_directories('.'),
  dependencies: [ipath, gtest],
)

# Programs that the system tests run.
executable('transport_peer', 'system/transport_peer.cpp', dependencies: ipath, override_options: ['optimization=0'])

# Each folder adds {'name': ..., 'sources': ..., and optionally 'dependencies': ...}.
unit_tests = []
subdir('cm_peer')
subdir('soak')
subdir('mock_verbs')
subdir('unit/conformance')
subdir('unit/verbs')
subdir('unit/core')
subdir('unit/fabric')
subdir('unit/inet')
subdir('unit/ipoib')
subdir('unit/link')
subdir('unit/management')
subdir('unit/net_ipoib')
subdir('unit/roce')
subdir('unit/router')
subdir('unit/sharing')
subdir('unit/transport')
subdir('unit/wire')
subdir('unit/ib_cm')
subdir('unit/rdma_cm')
subdir('unit/connected')
subdir('unit/ipath_run')

subdir('builds')

foreach unit : unit_tests
  test(unit['name'],
    executable('test_' + unit['name'], unit['sources'],
      dependencies: [test_support, unit.get('dependencies', [])],
      override_options: ['optimization=0'],
    ),
    protocol: 'gtest',
    timeout: 300,
  )
endforeach

subdir('fuzz')
