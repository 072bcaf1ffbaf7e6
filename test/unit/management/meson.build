unit_tests += {'name': 'management', 'sources': files(
  'administrator_test.cpp',
  'managed_node_test.cpp',
  'port_registry_test.cpp',
  'sa_client_test.cpp',
  'subnet_manager_test.cpp',
)}
