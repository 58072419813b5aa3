# find_package(lowbit) gives lowbit::lowbit, which is shared, and lowbit::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/lowbit-targets.cmake)
