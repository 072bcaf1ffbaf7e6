sources += files(
  'crc.cpp',
  'crc_paths.cpp',
  'mad.cpp',
  'packet.cpp',
  'types.cpp',
)
private_dependencies += dependency('libisal')
