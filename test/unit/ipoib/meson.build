unit_tests += {'name': 'ipoib', 'sources': files('interface_test.cpp')}
