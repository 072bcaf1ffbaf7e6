subdir('wire')
subdir('link')
subdir('port')
subdir('transport')
