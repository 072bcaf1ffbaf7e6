subdir('ipath-fabric')
subdir('ipath-run')
