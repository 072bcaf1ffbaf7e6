sources += files(
  'verbs.cpp',
  'agent_table.cpp',
  'directed_route.cpp',
  'mad_requester.cpp',
  'managed_node.cpp',
  'performance_agent.cpp',
  'soft_port.cpp',
  'subnet_agent.cpp',
)
