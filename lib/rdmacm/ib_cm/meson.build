sources += files(
  'codec.cpp',
  'connection_state.cpp',
  'connection_table.cpp',
  'lookups.cpp',
  'post.cpp',
  'transitions.cpp',
)
