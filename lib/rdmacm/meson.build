sources += files(
  'sa/group_seat.cpp',
  'sa/memberships.cpp',
  'sa/paths.cpp',
  'sa/transactions.cpp',
  'sa_client.cpp',
  'ib_cm.cpp',
  'parameters.cpp',
  'rdma_cm.cpp',
  'roce_network.cpp',
)
subdir('ib_cm')
subdir('rdma_cm')
subdir('kernel')
