unit_tests += {'name': 'verbs', 'sources': files('provider_test.cpp'), 'dependencies': [conformance_cases, mock_verbs]}
