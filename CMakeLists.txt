cmake_minimum_required(VERSION 3.21)

file(STRINGS include/lowbit/lowbit.h version_lines REGEX "^#define LOWBIT_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts "." version)
project(lowbit VERSION ${version} LANGUAGES C CXX)

option(LOWBIT_TESTS "Build the tests (needs GoogleTest and Catch2)" OFF)
option(LOWBIT_PLATFORM_TESTS "Build only the tests that suit any system" OFF)
option(LOWBIT_EXAMPLES "Build the examples" OFF)
option(LOWBIT_ASSERTIONS "Check the kernels' preconditions, and abort if one fails" ${LOWBIT_TESTS})
option(LOWBIT_WERROR "Treat warnings as errors" OFF)
# The modules take minutes to compile. Another project must ask for them, and so must pip unless
# this machine has the GPU.
set(wants_cuda ${PROJECT_IS_TOP_LEVEL})
set(wants_rocm ${PROJECT_IS_TOP_LEVEL})
if(SKBUILD AND NOT EXISTS /dev/nvidiactl AND NOT EXISTS /dev/dxg)
  set(wants_cuda OFF)
endif()
if(SKBUILD AND NOT EXISTS /dev/kfd)
  set(wants_rocm OFF)
endif()
option(LOWBIT_ONEDNN "Build the oneDNN module, if oneDNN is found" ${PROJECT_IS_TOP_LEVEL})
option(LOWBIT_CUDA "Build the CUDA module, if nvcc is found" ${wants_cuda})
option(LOWBIT_ROCM "Build the ROCm module, if HIP and a clang for it are found" ${wants_rocm})
option(LOWBIT_CHECKPOINT "Build the library that opens checkpoints, if nlohmann_json is found"
  ${PROJECT_IS_TOP_LEVEL})
option(LOWBIT_FEW_READERS "For checks: compile GPU kernels for one format of each kind" OFF)
option(LOWBIT_GPU_CHECK "Build the programs that check and time a real GPU" OFF)
set(LOWBIT_FORMATS "" CACHE STRING "For a small build, only these formats, such as int4;q4_0")
set(LOWBIT_WITHOUT_ISAS "" CACHE STRING
  "Leave out these, of avx_vnni, avx512, avx512_vnni, avx512_bf16, amx, dotprod and i8mm")
set(LOWBIT_SIMDE_ROOT "" CACHE PATH "An installed SIMDe; with it the tests can emulate AVX-512")
set(LOWBIT_GGML_ROOT "" CACHE PATH "An installed ggml, to build its custom operations against")
set(LOWBIT_GGML_SOURCE "" CACHE PATH "The ggml folder of a llama.cpp, to build the plug-in against")
set(LOWBIT_EXECUTORCH_ROOT "" CACHE PATH "ExecuTorch's package or source, to build its kernels against")
set(LOWBIT_ONEDNN_PEER_ROOT "" CACHE PATH "An installed oneDNN 3; with ggml too, bench/ is built")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/options.cmake)
include(cmake/generated.cmake)
find_package(Threads REQUIRED)

# Everything but the shared object's packaging, so that the kernel tests can reach inside.
lowbit_add_objects(lowbit_baseline
  kernels/cpu/embedding/packed_embedding.cpp
  kernels/cpu/matmul/pack/prepack_copy.cpp
  kernels/drivers/calibrated/calibrated.cpp
  kernels/drivers/calibrated/factoring.cpp
  kernels/drivers/calibrated/weighted_fit.cpp
  kernels/drivers/convert.cpp
  kernels/drivers/recode.cpp
  kernels/formats/copy_row.cpp
  kernels/formats/rules.cpp
  kernels/reference/bags.cpp
  kernels/reference/calibrated.cpp
  kernels/reference/decode.cpp
  kernels/reference/matmul.cpp
  kernels/reference/quantize.cpp
  src/api/activations.cpp
  src/api/boundary.cpp
  src/api/buffers.cpp
  src/api/call.cpp
  src/api/context.cpp
  src/api/convert.cpp
  src/api/statistics.cpp
  src/api/table_set.cpp
  src/api/device.cpp
  src/api/embedding.cpp
  src/api/grouped_matmul.cpp
  src/api/lookup.cpp
  src/api/matmul.cpp
  src/api/openmp.cpp
  src/api/quantize.cpp
  src/api/quantize_options.cpp
  src/api/selftest.cpp
  src/api/tensor.cpp
  src/failure.cpp
  src/format/descriptor.cpp
  src/format/geometry.cpp
  src/format/name.cpp
  src/platform/cpu.cpp
  src/platform/isas.cpp
  src/platform/module.cpp
  src/platform/system_$<IF:$<PLATFORM_ID:Windows>,windows,posix>.cpp
  src/platform/thread_pool.cpp
  src/platform/usable_cpus.cpp
  src/registry/cpu_lists.cpp
  src/registry/registry.cpp
  src/registry/tuning.cpp
  src/runtime/executor.cpp
  src/runtime/gpu.cpp
  src/runtime/grouped.cpp
  src/runtime/routing.cpp
  src/selftest/cases.cpp
  src/selftest/trial.cpp
  src/text.cpp)
# A refusal is thrown and caught inside the library, even where the host's build turns that off.
target_compile_options(lowbit_baseline PRIVATE -fexceptions)
target_compile_definitions(lowbit_baseline PRIVATE $<$<PLATFORM_ID:Windows>:LOWBIT_EXPORTS>)
set(lowbit_objects $<TARGET_OBJECTS:lowbit_baseline>)

# Forced inlining is for speed, and for code that is built with an instruction set's flags. The
# reference kernels and copy_row.cpp need neither, and would take several times as long to compile.
file(GLOB reference_sources kernels/reference/*.cpp)
set_source_files_properties(${reference_sources} kernels/formats/copy_row.cpp PROPERTIES COMPILE_DEFINITIONS LOWBIT_QUICK_COMPILE)

# -O3 would make most of this code larger and no faster. The first list needs its vectorizer, and no
# operation waits on the second.
target_compile_options(lowbit_baseline PRIVATE $<$<CONFIG:Release>:-O2>)
set_source_files_properties(
  kernels/drivers/calibrated/calibrated.cpp
  kernels/drivers/calibrated/factoring.cpp
  kernels/drivers/convert.cpp
  kernels/drivers/recode.cpp
  src/api/lookup.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
set_source_files_properties(
  src/api/context.cpp
  src/api/device.cpp
  src/api/selftest.cpp
  src/platform/module.cpp
  src/platform/usable_cpus.cpp
  src/selftest/cases.cpp
  src/selftest/trial.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)

include(cmake/isas.cmake)
include(cmake/install.cmake)
include(cmake/modules.cmake)
include(cmake/gpu.cmake)

if(LOWBIT_CHECKPOINT)
  add_subdirectory(bindings/checkpoint)
endif()
if(LOWBIT_GGML_ROOT)
  add_subdirectory(bindings/ggml)
endif()
if(LOWBIT_GGML_SOURCE)
  add_subdirectory(bindings/ggml/plugin)
endif()
if(LOWBIT_EXECUTORCH_ROOT)
  add_subdirectory(bindings/executorch)
endif()
if(LOWBIT_EXAMPLES)
  add_executable(raii bindings/examples/raii.cpp)
  target_compile_features(raii PRIVATE cxx_std_17)
  target_link_libraries(raii PRIVATE lowbit)
  add_executable(dlopen bindings/examples/dlopen.c)
  target_include_directories(dlopen PRIVATE include)
  target_link_libraries(dlopen PRIVATE ${CMAKE_DL_LIBS})
  add_executable(quickstart bindings/examples/quickstart.c)
  set_target_properties(quickstart PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
  target_compile_options(quickstart PRIVATE ${lowbit_warnings} -pedantic)
  target_link_libraries(quickstart PRIVATE lowbit)
endif()
if(LOWBIT_TESTS)
  enable_testing()
  add_subdirectory(tests)
elseif(LOWBIT_PLATFORM_TESTS)
  add_subdirectory(tests/platforms)
endif()
if(LOWBIT_GPU_CHECK)
  add_subdirectory(tests/gpu)
endif()
if(LOWBIT_GGML_ROOT AND LOWBIT_ONEDNN_PEER_ROOT)
  add_subdirectory(bench)
endif()
