sources += files(
  'channel.cpp',
  'kernel_id.cpp',
  'translate.cpp',
)
