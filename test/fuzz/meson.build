# Every build knows these sources, so that they are linted, but only one with libFuzzer's coverage can link them.
can_fuzz = '-fsanitize=fuzzer-no-link' in get_option('cpp_args')

fuzz = executable('fuzz',
  files(
    'cm.cpp',
    'ethdev.cpp',
    'ethernet.cpp',
    'forgery.cpp',
    'mads.cpp',
    'main.cpp',
    'mutator.cpp',
    'packets.cpp',
    'ring.cpp',
    'router.cpp',
    'script.cpp',
    'settings.cpp',
    'shm.cpp',
    'stack.cpp',
    'tap.cpp',
    'transport.cpp',
    'transport_user.cpp',
  ),
  '../unit/router/rig.cpp',
  include_directories: include_directories('..'),
  dependencies: [ipath, gtest, router, examples, cpp.find_library('rte_bus_vdev'), cpp.find_library('rte_net_ring')],
  link_args: can_fuzz ? '-fsanitize=fuzzer' : [],
  override_options: ['optimization=0'],
  build_by_default: can_fuzz,
)

if can_fuzz
  test('fuzz', find_program('/usr/bin/python3'),
    args: ['-B', '-m', 'harness.fuzz', '--quick'],
    env: {'IPATH_BUILD': meson.project_build_root()},
    workdir: meson.project_source_root(),
    depends: fuzz,
    timeout: 900,
  )
endif
