unit_tests += {'name': 'connected', 'sources': files(
  'captures_test.cpp',
  'connected_test.cpp',
  'failure_test.cpp',
  'site.cpp',
)}
