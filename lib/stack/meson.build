sources += files(
  'stack.cpp',
)
