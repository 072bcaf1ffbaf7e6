sources += files(
  'address.cpp',
  'adjacency.cpp',
  'arp.cpp',
  'hold_queue.cpp',
  'icmp.cpp',
  'ip.cpp',
  'nd.cpp',
  'neighbor_cache.cpp',
  'punt_queue.cpp',
  'resolver.cpp',
  'steering.cpp',
)
