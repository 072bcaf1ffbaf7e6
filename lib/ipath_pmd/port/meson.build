sources += files(
  'verbs.cpp',
)
