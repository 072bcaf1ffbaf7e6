unit_tests += {'name': 'wire', 'sources': files(
  'crc_test.cpp',
  'packet_test.cpp',
)}
