sources += files(
  'acceptor.cpp',
  'circuit.cpp',
  'connections.cpp',
  'dialer.cpp',
  'exchange.cpp',
  'queues.cpp',
)
