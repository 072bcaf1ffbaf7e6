unit_tests += {'name': 'core', 'sources': files(
  'control_loop_test.cpp',
  'gate_test.cpp',
  'lcores_test.cpp',
)}
