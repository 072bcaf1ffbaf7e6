executable('cm_peer', files('counterparts.cpp', 'main.cpp'), dependencies: station, override_options: ['optimization=0'])
