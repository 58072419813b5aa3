# A device's project: ExecuTorch and lowbit from source, in one static program with no exceptions.
# test_executorch_device.py builds it if LOWBIT_EXECUTORCH_SOURCE names a checkout.
cmake_minimum_required(VERSION 3.24)
project(device C CXX)

string(APPEND CMAKE_CXX_FLAGS " -fno-exceptions -fno-rtti")
set(EXECUTORCH_ENABLE_LOGGING ON CACHE BOOL "")
set(EXECUTORCH_BUILD_CPUINFO OFF CACHE BOOL "")
set(EXECUTORCH_BUILD_PTHREADPOOL OFF CACHE BOOL "")
set(EXECUTORCH_BUILD_PORTABLE_OPS OFF CACHE BOOL "")
set(EXECUTORCH_BUILD_EXECUTOR_RUNNER OFF CACHE BOOL "")
add_subdirectory(${LOWBIT_EXECUTORCH_ROOT} executorch EXCLUDE_FROM_ALL)
add_subdirectory(../../.. lowbit EXCLUDE_FROM_ALL)

add_executable(runner heap.cpp runner.cpp)
target_link_libraries(runner PRIVATE executorch lowbit::executorch_static)
target_link_options(runner PRIVATE -static)
