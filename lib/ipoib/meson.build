sources += files(
  'address.cpp',
  'carrier.cpp',
  'datapath.cpp',
  'endpoint.cpp',
  'engine.cpp',
  'groups.cpp',
  'interface.cpp',
  'options.cpp',
  'peers.cpp',
)
