# libFuzzer's targets. The library must be built by clang, with -fsanitize=fuzzer-no-link.
set(LOWBIT_FUZZ_SECONDS 10 CACHE STRING "How long each fuzzer's test runs")
find_package(ZLIB REQUIRED)

foreach(name arguments checkpoints names tuning)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzz_${name} PRIVATE lowbit lowbit_options ZLIB::ZLIB)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${name} ${CMAKE_CURRENT_SOURCE_DIR}/seeds
    -max_total_time=${LOWBIT_FUZZ_SECONDS}
    -timeout=25 -max_len=600 -len_control=0 -print_final_stats=1 -verbosity=0 -print_funcs=0
    -dict=${CMAKE_CURRENT_SOURCE_DIR}/words.dict)
  set_tests_properties(fuzz_${name} PROPERTIES LABELS fuzz TIMEOUT ${LOWBIT_FUZZ_SECONDS}00)
endforeach()
target_link_libraries(fuzz_checkpoints PRIVATE lowbit_checkpoint)
