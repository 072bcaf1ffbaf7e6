sources += files(
  'classic_verbs.cpp',
  'connected_channel.cpp',
  'connected_receiver.cpp',
  'connected_sender.cpp',
  'datagram_channel.cpp',
  'datagram_receiver.cpp',
  'datagram_sender.cpp',
  'device.cpp',
  'endpoints.cpp',
  'kernel_groups.cpp',
  'mad_file.cpp',
  'pool_registry.cpp',
  'queues.cpp',
  'verbs_port.cpp',
)
private_dependencies += [dependency('libibumad'), dependency('librdmacm')]
