executable('rdma-echo', 'echo.cpp', dependencies: libipath_dep)
