unit_tests += {'name': 'management', 'sources': files(
  'sa_client_test.cpp',
)}
