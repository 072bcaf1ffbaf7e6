subdir('ipath-fabric')
subdir('ipath-perf')
subdir('ipath-run')
subdir('ipoib-fwd')
