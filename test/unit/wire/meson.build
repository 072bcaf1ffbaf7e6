unit_tests += {'name': 'wire', 'sources': files(
  'packet_test.cpp',
)}
