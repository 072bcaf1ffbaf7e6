sources += files(
  'capture.cpp',
  'link.cpp',
  'mesh.cpp',
  'record_ring.cpp',
  'ring_bundle.cpp',
)
private_dependencies += dependency('libpcap')
