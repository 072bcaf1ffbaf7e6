sources += files(
  'crc.cpp',
  'mad.cpp',
  'packet.cpp',
  'types.cpp',
)
private_dependencies += dependency('libisal')
