sources += files(
  'datagram_receiver.cpp',
  'datagram_sender.cpp',
)
# datagram_channel.cpp links once port/soft_port.cpp is built: list it above then, and drop this line.
