mock_verbs = declare_dependency(
  link_whole: static_library('mock_verbs', files('mock_adapter.cpp', 'mock_queues.cpp'),
    include_directories: include_directories('..'),
    dependencies: ipath,
    override_options: ['optimization=0'],
  ),
  include_directories: include_directories('..'),
  link_args: '-Wl,--export-dynamic',
)
