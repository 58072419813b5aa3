if(CMAKE_CROSSCOMPILING)
  # Debian's libgtest-dev comes with its source.
  add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)
  target_compile_options(gtest PRIVATE -O0)
else()
  find_package(GTest REQUIRED)
endif()

string(REGEX MATCH -fsanitize is_sanitized "${CMAKE_CXX_FLAGS}")
if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
  add_subdirectory(fuzz)
  # Nothing else here is fuzzed.
  add_compile_options(-fno-sanitize=fuzzer-no-link)
endif()

# The kernel tests are built from the library's own objects, so that they can walk its lists. They
# are not compiled for speed: their time is spent in the library, or in the compiler.
add_library(unit_objects OBJECT
  unit/amx_test.cpp
  unit/bags_test.cpp
  unit/calibrated_test.cpp
  unit/codec_test.cpp
  unit/convert_test.cpp
  unit/decode_test.cpp
  unit/detection_test.cpp
  unit/grouped_test.cpp
  unit/matmul_test.cpp
  unit/property_test.cpp
  unit/quantize_test.cpp
  unit/runtime_test.cpp
  unit/sample_test.cpp
  unit/selection_test.cpp
  unit/stack_test.cpp
  unit/tables_test.cpp
  unit/traits_test.cpp
  unit/usable_cpus_test.cpp
  unit/wrapper_test.cpp)
target_include_directories(unit_objects PRIVATE ${PROJECT_SOURCE_DIR}/bindings/cpp)
target_compile_options(unit_objects PRIVATE -O1)
# Most of a test file's time is its headers'.
option(LOWBIT_UNITY_TESTS "Compile the kernel tests several files at a time" ON)
set_target_properties(unit_objects PROPERTIES UNITY_BUILD ${LOWBIT_UNITY_TESTS} UNITY_BUILD_BATCH_SIZE 8)
target_compile_definitions(unit_objects PRIVATE LOWBIT_HAS_ONEDNN=$<TARGET_EXISTS:lowbit_onednn>)
target_link_libraries(unit_objects PUBLIC lowbit_options GTest::gtest_main Threads::Threads
  ${CMAKE_DL_LIBS})
add_executable(unit_tests ${lowbit_objects})
target_link_libraries(unit_tests PRIVATE unit_objects)
# Modules are loaded from beside the code that asks for them.
set_target_properties(unit_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
foreach(shard RANGE 3)
  add_test(NAME unit_${shard} COMMAND unit_tests --gtest_brief=1)
  set_tests_properties(unit_${shard} PROPERTIES
    ENVIRONMENT "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=${shard}")
endforeach()

if(NOT is_sanitized)
  foreach(isa IN LISTS lowbit_isas ITEMS scalar)
    add_test(NAME symbols_${isa} COMMAND_EXPAND_LISTS COMMAND ${CMAKE_COMMAND} -E env NM=${CMAKE_NM}
      ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.sh ${PROJECT_SOURCE_DIR}/include/lowbit/lowbit.h
      $<TARGET_FILE:lowbit> "$<$<TARGET_EXISTS:lowbit_${isa}>:${isa};$<TARGET_OBJECTS:lowbit_${isa}>>")
  endforeach()
  if(lowbit_isas)
    list(GET lowbit_isas 0 isa)  # it has every operation
    add_test(NAME prefetches COMMAND_EXPAND_LISTS COMMAND
      ${CMAKE_CURRENT_SOURCE_DIR}/check_prefetches.sh ${CMAKE_OBJDUMP} $<TARGET_OBJECTS:lowbit_${isa}>)
  endif()
endif()
if(CMAKE_CROSSCOMPILING)
  return()
endif()

find_package(Catch2 REQUIRED)
find_package(ZLIB REQUIRED)

add_subdirectory(abi)
if(NOT is_sanitized)
  add_subdirectory(platforms)
endif()

# The Python tests compile these as a user would. This target tells clang-tidy how to read them.
if(TARGET lowbit_executorch_static)
  add_library(on_executorch OBJECT EXCLUDE_FROM_ALL
    hosts/on_executorch/heap.cpp
    hosts/on_executorch/runner.cpp
    hosts/on_executorch/torchao_stand_in.cpp)
  target_link_libraries(on_executorch PRIVATE lowbit_executorch_static lowbit_options)
endif()

if(TARGET lowbit_ggml)
  add_executable(ggml_tests hosts/ggml_test.cpp)
  target_compile_options(ggml_tests PRIVATE -O0)
  target_link_libraries(ggml_tests PRIVATE lowbit_ggml lowbit_options ggml-cpu GTest::gtest_main)
endif()
if(TARGET lowbit_ggml AND TARGET ggml-lowbit)
  add_executable(llama_plugin_tests hosts/llama_plugin_test.cpp)
  target_compile_options(llama_plugin_tests PRIVATE -O0)
  target_compile_definitions(llama_plugin_tests PRIVATE LOWBIT_PLUGIN_PATH="$<TARGET_FILE:ggml-lowbit>")
  target_link_libraries(llama_plugin_tests PRIVATE lowbit_ggml lowbit_options ggml ggml-cpu GTest::gtest_main)
  add_dependencies(llama_plugin_tests ggml-lowbit)
endif()
if(LOWBIT_SIMDE_ROOT)
  add_subdirectory(simde)
  add_subdirectory(bochs)
endif()
add_subdirectory(process)
add_subdirectory(simt)

# abidiff reads the entry points' types from their debugging information.
file(GLOB entry_points ${PROJECT_SOURCE_DIR}/src/api/*.cpp)
set_source_files_properties(${entry_points} TARGET_DIRECTORY lowbit_baseline
  PROPERTIES COMPILE_OPTIONS "-g;$<$<CXX_COMPILER_ID:GNU>:-fno-var-tracking>")

# The program that the next release will freeze. Until then it opens the first one's checkpoint.
if(TARGET lowbit_checkpoint AND NOT is_sanitized AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/compat/next/program.c)
  add_executable(next_release compat/next/program.c)
  target_link_libraries(next_release PRIVATE lowbit_checkpoint)
  add_test(NAME next_release COMMAND next_release WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/compat/0.1)
endif()

if(TARGET quickstart)
  add_test(NAME quickstart COMMAND quickstart)
  set_tests_properties(quickstart PROPERTIES
    PASS_REGULAR_EXPRESSION "y = -32 -64 -96 -128. row 2 = -24 -21 ")
endif()
