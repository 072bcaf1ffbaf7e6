executable('soak_peer', files('flows.cpp', 'peer.cpp'), dependencies: ipath, override_options: ['optimization=1'])
shared_module('soak_gauge', 'gauge.cpp', dependencies: dpdk)
