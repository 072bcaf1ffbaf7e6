sources += files(
  'capture.cpp',
  'link.cpp',
  'mesh.cpp',
  'message_socket.cpp',
  'record_ring.cpp',
  'ring_bundle.cpp',
  'shm_link.cpp',
  'shm_socket.cpp',
)
private_dependencies += dependency('libpcap')
