sources += files(
  'address.cpp',
  'options.cpp',
)
