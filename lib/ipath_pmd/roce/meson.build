sources += files(
  'link.cpp',
  'options.cpp',
  'packet.cpp',
)
