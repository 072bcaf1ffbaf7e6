unit_tests += {'name': 'ib_cm', 'sources': files(
  'ib_cm_test.cpp',
)}
