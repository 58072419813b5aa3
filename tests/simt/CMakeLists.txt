# The GPU kernels and their launch code, unmodified, on the CPU. These modules are never installed,
# and lie in folders of their own, so only a test that names one can load them.
find_package(Boost REQUIRED COMPONENTS context)

add_library(simt SHARED block.cpp copies.cpp instructions.cpp runtime.cpp)
target_link_libraries(simt PRIVATE lowbit_options Boost::context)
# The emulated instructions are most of the time, and are not what is being checked.
set_source_files_properties(instructions.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")

option(LOWBIT_ONE_SHIM "Build one chip's shim, with a shorter list of tests" OFF)

function(compile_as target number)
  target_link_libraries(${target} PRIVATE lowbit_options simt)
  target_compile_definitions(${target} PRIVATE LOWBIT_QUICK_COMPILE ${lowbit_gpu_definitions}
    LOWBIT_GPU_PLATFORM="tests/simt/platform.h" LOWBIT_SIMT_CHIP=${number})
  target_compile_options(${target} PRIVATE -O1 $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
endfunction()

# Every chip's module has these same objects, and runs them with its own width of wave.
list(TRANSFORM lowbit_gpu_portable_sources PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE sources)
add_library(simt_portable OBJECT ${sources})
compile_as(simt_portable 89)

list(TRANSFORM lowbit_gpu_chip_sources PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE sources)

function(add_chip chip number vendor filter)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${chip})
  add_library(simt_${chip} MODULE chip.cpp ${sources} $<TARGET_OBJECTS:simt_portable>)
  compile_as(simt_${chip} ${number})
  set_target_properties(simt_${chip} PROPERTIES OUTPUT_NAME lowbit_${vendor}
    LIBRARY_OUTPUT_DIRECTORY ${folder})
  set(environment LOWBIT_TEST_DEVICE=${vendor} LOWBIT_MODULE_PATH=${folder})
  add_test(NAME ${chip}_capture COMMAND simt_check ${vendor} capture)
  add_test(NAME ${chip}_kernels COMMAND unit_tests --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(${chip}_capture ${chip}_kernels PROPERTIES LABELS simt ENVIRONMENT "${environment}")
  if(ARGN)
    set_property(TEST ${chip}_kernels APPEND PROPERTY ENVIRONMENT LOWBIT_TEST_ONE_IN=${ARGN})
  endif()
  # `make large` runs these, with every case.
  add_test(NAME ${chip}_whole CONFIGURATIONS Whole
    COMMAND unit_tests --gtest_brief=1 --gtest_filter=Registry/*)
  add_test(NAME ${chip}_selftest CONFIGURATIONS Whole COMMAND simt_check ${vendor} selftest)
  set_tests_properties(${chip}_whole ${chip}_selftest PROPERTIES LABELS whole ENVIRONMENT "${environment}")
endfunction()

# The kernels that take every format in place on matrix cores, or in f32, are the slowest here, and
# take their values from the same readers as the rest. A last argument N keeps one case in N.
set(slowest "*Matmul.IsRight*/*weight_only*:*Matmul.IsRight*/*f32*")
if(LOWBIT_ONE_SHIM)
  add_chip(sm_89 89 cuda "Registry/*-*Matmul.IsRightForEvery*:*Matmul.Gives*:*Matmul.Does*:*EveryBf16*:*_split*")
else()
  add_chip(sm_89 89 cuda "Registry/*:BuiltInTables.*-${slowest}")
  add_test(NAME sm_89_slowest COMMAND unit_tests --gtest_brief=1 --gtest_filter=${slowest})
  add_test(NAME sm_89_properties COMMAND unit_tests --gtest_brief=1 --gtest_filter=Seed/*-*Threads*:*Modes*)
  set_tests_properties(sm_89_slowest sm_89_properties PROPERTIES LABELS simt
    ENVIRONMENT "LOWBIT_TEST_DEVICE=cuda;LOWBIT_MODULE_PATH=${CMAKE_CURRENT_BINARY_DIR}/sm_89")
  set_property(TEST sm_89_slowest APPEND PROPERTY ENVIRONMENT LOWBIT_TEST_ONE_IN=8)
  add_chip(gfx942 94 rocm "Registry/*:BuiltInTables.*-*f32*:*weight_only*_split*:*Matmul.Does*" 8)
  add_chip(gfx1100 110 rocm "Registry/Matmul.*-*f32*:*matvec*:*split*:*Matmul.Does*" 8)
endif()

add_executable(simt_check ../gpu/check.cpp)
target_compile_definitions(simt_check PRIVATE LOWBIT_ON_SHIM)
target_link_libraries(simt_check PRIVATE lowbit lowbit_options simt)

include(../gpu/shim_bench.cmake)

add_executable(simt_tests host_test.cpp launch_test.cpp simt_test.cpp)
target_compile_definitions(simt_tests PRIVATE LOWBIT_SIMT_FOLDER="${CMAKE_CURRENT_BINARY_DIR}/sm_89")
target_link_libraries(simt_tests PRIVATE lowbit lowbit_options simt GTest::gtest_main)
add_test(NAME simt COMMAND simt_tests --gtest_brief=1)
set_tests_properties(simt PROPERTIES LABELS simt)

# Never built: it tells clang-tidy how to read the one file that needs a vendor's headers.
if(LOWBIT_CUBLAS_LT_HEADER)
  add_library(cublas_lt_for_lint OBJECT EXCLUDE_FROM_ALL
    ${PROJECT_SOURCE_DIR}/kernels/gpu/cuda/cublas_lt.cpp)
  target_link_libraries(cublas_lt_for_lint PRIVATE lowbit_options CUDA::toolkit)
  target_compile_definitions(cublas_lt_for_lint PRIVATE
    LOWBIT_GPU_PLATFORM="tests/simt/platform.h" LOWBIT_SIMT_CHIP=89)
endif()
