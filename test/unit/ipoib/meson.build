unit_tests += {'name': 'ipoib', 'sources': files('exhaustion_test.cpp', 'interface_test.cpp')}
