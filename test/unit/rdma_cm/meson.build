unit_tests += {'name': 'rdma_cm', 'sources': files(
  'addresses_test.cpp',
  'connections_test.cpp',
  'lcores_test.cpp',
  'exhaustion_test.cpp',
)}
