sources += files(
  'crossbar.cpp',
  'patch_panel.cpp',
  'port_options.cpp',
  'port_registry.cpp',
  'sm/administrator.cpp',
  'sm/master.cpp',
  'sm/multicast_groups.cpp',
  'sm/subnet.cpp',
  'subnet_manager.cpp',
  'switch.cpp',
  'switch_attributes.cpp',
  'switch_port.cpp',
)
