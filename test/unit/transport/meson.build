unit_tests += {'name': 'transport', 'sources': files(
  'bad_peer_test.cpp',
  'connected_channel_test.cpp',
  'long_copy_test.cpp',
  'operations_test.cpp',
  'soak_test.cpp',
  'states_test.cpp',
  'trains_test.cpp',
)}
