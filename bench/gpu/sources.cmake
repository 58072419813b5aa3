# The sources of the GPU benchmark, which is built for each vendor and for the shim.
set(gpu_bench_sources
  grouped.cpp main.cpp matmul.cpp race.cpp report.cpp tables.cpp vendor_gemm.cpp)
list(TRANSFORM gpu_bench_sources PREPEND ${PROJECT_SOURCE_DIR}/bench/gpu/)
