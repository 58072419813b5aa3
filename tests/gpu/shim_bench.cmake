# The GPU benchmark on the shim, so that its first run is not on hardware.
include(${PROJECT_SOURCE_DIR}/bench/gpu/sources.cmake)

add_executable(simt_bench ${gpu_bench_sources} ${CMAKE_CURRENT_LIST_DIR}/shim_blas.cpp)
target_compile_definitions(simt_bench PRIVATE LOWBIT_ON_SHIM)
target_compile_options(simt_bench PRIVATE -O0)  # its time is spent in the shim, or in the compiler
target_link_libraries(simt_bench PRIVATE lowbit lowbit_options simt ${CMAKE_DL_LIBS})
set_target_properties(simt_bench PROPERTIES
  ENABLE_EXPORTS ON UNITY_BUILD ${LOWBIT_UNITY_TESTS} UNITY_BUILD_BATCH_SIZE 0)

add_test(NAME sm_89_bench COMMAND simt_bench cuda tiny)
add_test(NAME bench_sees_wrong_results
  COMMAND sh -c "LOWBIT_SHIM_BLAS_IS_WRONG=1 \"$0\" cuda tiny fp8; echo status $?" $<TARGET_FILE:simt_bench>)
set_tests_properties(bench_sees_wrong_results PROPERTIES
  PASS_REGULAR_EXPRESSION "cuBLAS f16 . FAILED: wrong value at row 16, column 15 .*status 1\n")
set_tests_properties(sm_89_bench bench_sees_wrong_results PROPERTIES LABELS simt
  ENVIRONMENT LOWBIT_MODULE_PATH=${CMAKE_CURRENT_BINARY_DIR}/sm_89)
