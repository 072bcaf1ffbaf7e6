sources += files(
  'cable.cpp',
  'capture.cpp',
  'device_link.cpp',
  'device_pump.cpp',
  'distributor.cpp',
  'inspector.cpp',
  'link.cpp',
  'mesh.cpp',
  'message_socket.cpp',
  'record_ring.cpp',
  'ring_bundle.cpp',
  'ring_writer.cpp',
  'shm_link.cpp',
  'shm_socket.cpp',
)
private_dependencies += dependency('libpcap')
