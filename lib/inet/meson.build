sources += files(
  'address.cpp',
  'steering.cpp',
)
