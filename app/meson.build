subdir('ipath-fabric')
