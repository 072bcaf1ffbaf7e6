subdir('ipath-fabric')
subdir('ipath-run')
subdir('ipoib-fwd')
