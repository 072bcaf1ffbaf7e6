gtest = [dependency('gtest'), dependency('gmock')]

test_support = declare_dependency(
  link_whole: static_library('test_support',
    files(
      'support/main.cpp',
    ),
    include_directories: include_directories('.'),
    dependencies: [ipath, gtest],
  ),
  include_directories: include_directories('.'),
  dependencies: [ipath, gtest],
)

# Each folder adds {'name': ..., 'sources': ..., and optionally 'dependencies': ...}.
unit_tests = []
subdir('unit/core')
subdir('unit/link')

foreach unit : unit_tests
  test(unit['name'],
    executable('test_' + unit['name'], unit['sources'],
      dependencies: [test_support, unit.get('dependencies', [])],
      override_options: ['optimization=0'],
    ),
    env: {'IPATH_SHARED': meson.project_source_root() / '..' / 'shared'},
    protocol: 'gtest',
    timeout: 300,
  )
endforeach
