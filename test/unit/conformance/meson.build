# The cases, which test_verbs runs on its mock provider too.
conformance_cases = declare_dependency(
  link_whole: static_library('conformance_cases', files('datagram_cases.cpp', 'endpoint.cpp'),
    include_directories: include_directories('../..'),
    dependencies: [ipath, gtest],
    override_options: ['optimization=0'],
  ),
)
unit_tests += {'name': 'conformance', 'sources': files('port_test.cpp'), 'dependencies': conformance_cases}
