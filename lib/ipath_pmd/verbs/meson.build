sources += files(
  'datagram_channel.cpp',
  'datagram_receiver.cpp',
  'datagram_sender.cpp',
  'device.cpp',
  'kernel_groups.cpp',
  'mad_file.cpp',
  'pool_registry.cpp',
  'queues.cpp',
  'verbs_port.cpp',
)
private_dependencies += [dependency('libibumad'), dependency('librdmacm')]
