unit_tests += {'name': 'link', 'sources': files(
  'record_ring_test.cpp',
  'rests_test.cpp',
  'shm_link_test.cpp',
)}
