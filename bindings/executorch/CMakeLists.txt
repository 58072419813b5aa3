# liblowbit_executorch.so, against the `executorch` Python package in LOWBIT_EXECUTORCH_ROOT. The
# package's own CMake targets need CMake 3.28.
set(root ${LOWBIT_EXECUTORCH_ROOT})
add_library(lowbit_executorch SHARED kernels.cpp)
add_library(lowbit::executorch ALIAS lowbit_executorch)
target_compile_features(lowbit_executorch PRIVATE cxx_std_17)
target_compile_options(lowbit_executorch PRIVATE ${lowbit_warnings})
target_compile_definitions(lowbit_executorch PRIVATE C10_USING_CUSTOM_GENERATED_MACROS ET_USE_THREADPOOL)
target_include_directories(lowbit_executorch SYSTEM PRIVATE
  ${root}/include ${root}/include/executorch/runtime/core/portable_type/c10)
target_link_directories(lowbit_executorch PRIVATE ${root}/lib)
target_link_libraries(lowbit_executorch PRIVATE lowbit executorch executorch_threadpool)
set_target_properties(lowbit_executorch PROPERTIES
  INSTALL_RPATH "$ORIGIN;${root}/lib" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS lowbit_executorch)
