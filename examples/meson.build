executable('rdma-echo', 'echo.cpp', dependencies: ipath)
