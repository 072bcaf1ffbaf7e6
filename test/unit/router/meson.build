examples = declare_dependency(
  compile_args: '-DEXAMPLES="@0@"'.format(meson.project_source_root() / 'app/ipoib-fwd/examples'),
)
unit_tests += {'name': 'router', 'dependencies': [router, examples], 'sources': files(
  'config_test.cpp',
  'control_test.cpp',
  'exhaustion_test.cpp',
  'forwarding_test.cpp',
  'rig.cpp',
  'route_table_test.cpp',
)}
