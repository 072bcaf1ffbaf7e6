sources += files(
  'agent.cpp',
  'crossing.cpp',
  'devices.cpp',
  'ip_header.cpp',
  'port_spaces.cpp',
  'soft_id.cpp',
  'soft_id_connect.cpp',
)
