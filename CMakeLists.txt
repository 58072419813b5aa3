cmake_minimum_required(VERSION 3.21)

file(STRINGS include/lowbit/lowbit.h version_lines REGEX "^#define LOWBIT_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts "." version)
project(lowbit VERSION ${version} LANGUAGES C CXX)

option(LOWBIT_TESTS "Build the tests (needs GoogleTest and Catch2)" OFF)
option(LOWBIT_EXAMPLES "Build the examples" OFF)
option(LOWBIT_WERROR "Treat warnings as errors" OFF)
option(LOWBIT_ONEDNN "Build the oneDNN module, if oneDNN is found" ON)
option(LOWBIT_CUDA "Build the CUDA module, if nvcc is found" ON)
option(LOWBIT_ROCM "Build the ROCm module, if HIP and a clang for it are found" ON)
option(LOWBIT_GPU_CHECK "Build the programs that check and time a real GPU" OFF)
set(LOWBIT_GGML_ROOT "" CACHE PATH "An installed ggml; the benchmarks are built if it is set")
set(LOWBIT_ONEDNN_PEER_ROOT "" CACHE PATH "An installed oneDNN 3, for the benchmarks")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/options.cmake)
include(cmake/generated.cmake)
find_package(Threads REQUIRED)

# Everything but the shared object's packaging, so that the kernel tests can reach inside.
lowbit_add_objects(lowbit_baseline
  kernels/cpu/packed_embedding.cpp
  kernels/cpu/prepack.cpp
  kernels/reference/bags.cpp
  kernels/reference/decode.cpp
  kernels/reference/matmul.cpp
  kernels/reference/quantize.cpp
  src/api/boundary.cpp
  src/api/buffers.cpp
  src/api/call.cpp
  src/api/context.cpp
  src/api/device.cpp
  src/api/embedding.cpp
  src/api/lookup.cpp
  src/api/matmul.cpp
  src/api/quantize.cpp
  src/api/quantize_options.cpp
  src/api/selftest.cpp
  src/api/tensor.cpp
  src/failure.cpp
  src/format/descriptor.cpp
  src/format/geometry.cpp
  src/format/name.cpp
  src/format/schemes.cpp
  src/registry/cpu_lists.cpp
  src/registry/registry.cpp
  src/registry/tuning.cpp
  src/runtime/cpu.cpp
  src/runtime/executor.cpp
  src/runtime/gpu.cpp
  src/runtime/module.cpp
  src/runtime/thread_pool.cpp
  src/selftest/cases.cpp
  src/selftest/trial.cpp)
set(lowbit_objects $<TARGET_OBJECTS:lowbit_baseline>)

set(lowbit_codec_sources
  kernels/cpu/codecs/deepspeed.cpp
  kernels/cpu/codecs/fp8.cpp
  kernels/cpu/codecs/mx4.cpp
  kernels/cpu/codecs/streams.cpp
  kernels/cpu/codecs/torchao.cpp)

# Compiles the shared CPU loops with an instruction set's flags.
function(lowbit_add_isa name)
  lowbit_add_objects(lowbit_${name} ${lowbit_codec_sources}
    kernels/cpu/bags.cpp
    kernels/cpu/bags_fbgemm.cpp
    kernels/cpu/bags_fbgemm_bytes.cpp
    kernels/cpu/decode.cpp
    kernels/cpu/floats.cpp
    kernels/cpu/matmul/activations.cpp
    kernels/cpu/matmul/float_panels.cpp
    kernels/cpu/matmul/float_tiles.cpp
    kernels/cpu/matmul/fp8_rows.cpp
    kernels/cpu/matmul/int8_nibbles.cpp
    kernels/cpu/matmul/int8_tiles.cpp
    kernels/cpu/matmul/onednn.cpp
    kernels/cpu/panels.cpp
    kernels/cpu/prepack_tiles.cpp
    kernels/cpu/quantize.cpp
    kernels/cpu/stats.cpp)
  # The kernels count on unrolling to keep their arrays in registers, whatever the build type.
  target_compile_options(lowbit_${name} PRIVATE ${ARGN} -O3)
  string(TOUPPER ${name} upper)
  target_compile_definitions(lowbit_options INTERFACE LOWBIT_HAS_${upper})
  set(lowbit_objects ${lowbit_objects} $<TARGET_OBJECTS:lowbit_${name}> PARENT_SCOPE)
endfunction()

# A codec's work on a vector is one long chain of steps. Unless asked, GCC leaves the chains of
# neighbouring vectors one after another, and turns short copy loops into slow string instructions.
set(lowbit_gcc_codec_flags -fschedule-insns -fsched-pressure -fno-tree-loop-distribute-patterns)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set_source_files_properties(${lowbit_codec_sources} PROPERTIES
    COMPILE_OPTIONS "${lowbit_gcc_codec_flags}")
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  lowbit_add_isa(avx2 -mavx2 -mfma -mf16c)
endif()

add_library(lowbit SHARED ${lowbit_objects})
add_library(lowbit::lowbit ALIAS lowbit)
target_include_directories(lowbit PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(lowbit PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
if(NOT APPLE)
  target_link_options(lowbit PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/lowbit.map)
  set_target_properties(lowbit PROPERTIES LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/lowbit.map)
endif()

if(SKBUILD)
  # A wheel cannot hold symbolic links, so it gets the one unversioned file.
  set(lowbit_library_folder lowbit)
  install(TARGETS lowbit LIBRARY DESTINATION lowbit)
  install(FILES include/lowbit/lowbit.h DESTINATION lowbit/include/lowbit)
else()
  set_target_properties(lowbit PROPERTIES VERSION ${version} SOVERSION ${PROJECT_VERSION_MAJOR})
  set(lowbit_library_folder ${CMAKE_INSTALL_LIBDIR})
  install(TARGETS lowbit)
  install(DIRECTORY include/lowbit TYPE INCLUDE)
endif()

include(cmake/modules.cmake)
include(cmake/gpu.cmake)

if(LOWBIT_EXAMPLES)
  add_executable(quickstart bindings/examples/quickstart.c)
  set_target_properties(quickstart PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
  target_compile_options(quickstart PRIVATE ${lowbit_warnings} -pedantic)
  target_link_libraries(quickstart PRIVATE lowbit)
endif()
if(LOWBIT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(LOWBIT_GPU_CHECK)
  add_subdirectory(tests/gpu)
endif()
if(LOWBIT_GGML_ROOT)
  add_subdirectory(bench)
endif()
