sources += files(
  'crc.cpp',
  'packet.cpp',
  'types.cpp',
)
private_dependencies += dependency('libisal')
