sources += files(
  'datagram_channel.cpp',
  'datagram_receiver.cpp',
  'datagram_sender.cpp',
)
