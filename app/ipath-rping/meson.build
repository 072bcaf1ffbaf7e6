station_needs = [ipath, dependency('CLI11', include_type: 'system')]
station = declare_dependency(
  link_with: static_library('station', 'station.cpp', dependencies: station_needs),
  include_directories: include_directories('.'),
  dependencies: station_needs,
)

executable('ipath-rping', files('main.cpp', 'ping.cpp'), dependencies: station, install: true)
install_man('ipath-rping.1')
