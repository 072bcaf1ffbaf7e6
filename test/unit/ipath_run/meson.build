unit_tests += {
  'name': 'ipath_run',
  'sources': files('rmpp_test.cpp') + ipath_run_sources,
  'dependencies': declare_dependency(include_directories: ipath_run_includes),
}
