sources += files(
  'address.cpp',
  'carrier.cpp',
  'cm_network.cpp',
  'datapath.cpp',
  'endpoint.cpp',
  'engine.cpp',
  'groups.cpp',
  'interface.cpp',
  'options.cpp',
  'peers.cpp',
)
subdir('connected')
