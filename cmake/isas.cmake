# The shared CPU loops, compiled once for each instruction set. Appends to lowbit_objects.

set(lowbit_codec_sources
  ${PROJECT_SOURCE_DIR}/kernels/cpu/codecs/deepspeed.cpp
  ${PROJECT_SOURCE_DIR}/kernels/cpu/codecs/fp4.cpp
  ${PROJECT_SOURCE_DIR}/kernels/cpu/codecs/fp8.cpp
  ${PROJECT_SOURCE_DIR}/kernels/cpu/codecs/gguf.cpp
  ${PROJECT_SOURCE_DIR}/kernels/cpu/codecs/streams.cpp
  ${PROJECT_SOURCE_DIR}/kernels/cpu/codecs/torchao.cpp
  ${PROJECT_SOURCE_DIR}/kernels/cpu/quantize/stats.cpp)
set(lowbit_int8_panel_sources
  ${PROJECT_SOURCE_DIR}/kernels/cpu/matmul/micro/int8_blocks.cpp
  ${PROJECT_SOURCE_DIR}/kernels/cpu/matmul/micro/int8_tiles.cpp)
set(lowbit_int8_sources
  ${lowbit_int8_panel_sources} ${PROJECT_SOURCE_DIR}/kernels/cpu/matmul/micro/int8_rows.cpp)
set(lowbit_isa_sources
  cpu/embedding/bags.cpp
  cpu/embedding/bags_decoded.cpp
  cpu/embedding/bags_fused.cpp
  cpu/embedding/bags_in_place.cpp
  cpu/embedding/bags_staged.cpp
  cpu/embedding/decode.cpp
  cpu/embedding/lookups_staged.cpp
  cpu/embedding/packed_tiles.cpp
  cpu/matmul/driver.cpp
  cpu/matmul/fp8_rows_driver.cpp
  cpu/matmul/micro/column_scales.cpp
  cpu/matmul/micro/float_narrow.cpp
  cpu/matmul/micro/float_panels.cpp
  cpu/matmul/micro/float_tiles.cpp
  cpu/matmul/micro/fp8_rows.cpp
  cpu/matmul/pack/activations.cpp
  cpu/matmul/pack/block_panels.cpp
  cpu/matmul/pack/int8_activations.cpp
  cpu/matmul/pack/panel_params.cpp
  cpu/matmul/pack/panels.cpp
  cpu/matmul/pack/prepack_tiles.cpp
  cpu/matmul/slices.cpp
  cpu/quantize/calibrated.cpp
  cpu/quantize/quantize.cpp
  cpu/quantize/search.cpp
  cpu/simd/floats.cpp
  onednn/kernel.cpp)
list(TRANSFORM lowbit_isa_sources PREPEND ${PROJECT_SOURCE_DIR}/kernels/)
list(APPEND lowbit_isa_sources ${lowbit_codec_sources})

set(LOWBIT_ISA_OPTIMIZATION -O3 CACHE STRING
  "For the SIMD kernels, whatever the build type: they count on unrolling to stay in registers")

set(LOWBIT_INT8_OPTIMIZATION "" CACHE STRING
  "In place of that for the int8 kernels, whose many forms take longest to compile")
set_source_files_properties(${lowbit_int8_sources} PROPERTIES COMPILE_OPTIONS "${LOWBIT_INT8_OPTIMIZATION}")

# `name` is the namespace of the kernels, and `isa` the instruction set whose primitives they use.
function(lowbit_add_isa_objects target name isa)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" DOT "SOURCES;FLAGS")
  lowbit_add_objects(${target} ${arg_SOURCES})
  target_compile_options(${target} PRIVATE ${LOWBIT_ISA_OPTIMIZATION} ${arg_FLAGS})
  # GCC would follow each loop that it vectorizes with a second, of half the width.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:--param=vect-epilogues-nomask=0>)
  target_compile_definitions(${target} PRIVATE
    LOWBIT_ISA=${isa} LOWBIT_ISA_NAME="${isa}" LOWBIT_PRIMITIVES="kernels/cpu/simd/${isa}/primitives.h"
    LOWBIT_DOT=${name} LOWBIT_DOT_NAME="${name}" LOWBIT_INT8_DOT="kernels/cpu/simd/${isa}/${arg_DOT}")
endfunction()

# A compiler too old for an instruction set leaves it out.
include(CheckCXXCompilerFlag)
function(lowbit_add_isa name isa)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" DOT "SOURCES;FLAGS")
  list(GET arg_FLAGS -1 newest)
  check_cxx_compiler_flag(${newest} lowbit_compiles_${name})
  if(NOT lowbit_compiles_${name} OR name IN_LIST LOWBIT_WITHOUT_ISAS)
    return()
  endif()
  lowbit_add_isa_objects(lowbit_${name} ${name} ${isa} ${ARGN})
  string(TOUPPER ${name} upper)
  target_compile_definitions(lowbit_baseline PRIVATE LOWBIT_HAS_${upper})
  set(lowbit_isas ${lowbit_isas} ${name} PARENT_SCOPE)
  set(lowbit_objects ${lowbit_objects} $<TARGET_OBJECTS:lowbit_${name}> PARENT_SCOPE)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(avx2 -mavx2 -mfma -mf16c)
  lowbit_add_isa(avx2 avx2 DOT int8_dot.h
    SOURCES ${lowbit_isa_sources} ${lowbit_int8_sources} kernels/cpu/matmul/micro/int8_winograd.cpp
    FLAGS ${avx2})
  lowbit_add_isa(avx_vnni avx2 DOT vnni_dot.h SOURCES ${lowbit_int8_sources}
    FLAGS ${avx2} -mavxvnni)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # GCC 12 takes its own header's "undefined" vectors for mistakes.
    list(PREPEND avx512 -Wno-uninitialized -Wno-maybe-uninitialized)
  endif()
  # One row of x in place waits for memory, so without VNNI that is left to AVX2.
  lowbit_add_isa(avx512 avx512 DOT int8_dot.h
    SOURCES ${lowbit_isa_sources} ${lowbit_int8_panel_sources} FLAGS ${avx512})
  if(TARGET lowbit_avx512)
    lowbit_add_isa(avx512_vnni avx512 DOT vnni_dot.h
      SOURCES ${lowbit_int8_sources} FLAGS ${avx512} -mavx512vnni)
    lowbit_add_isa(avx512_bf16 avx512 DOT int8_dot.h
      SOURCES kernels/cpu/matmul/micro/bf16_rows.cpp kernels/cpu/matmul/micro/bf16_staged.cpp
      FLAGS ${avx512} -mavx512vbmi -mavx512bf16)
    lowbit_add_isa(amx avx512 DOT vnni_dot.h
      SOURCES kernels/cpu/matmul/micro/amx_bf16_rows.cpp kernels/cpu/matmul/micro/amx_bf16_staged.cpp
        kernels/cpu/matmul/micro/amx_int8.cpp
      FLAGS ${avx512} -mavx512vnni -mavx512vbmi -mamx-tile -mamx-int8 -mamx-bf16)
  endif()
  # A codec's work on a vector is one long chain of steps. Unless asked, GCC leaves the chains of
  # neighbouring vectors one after another, and turns short copy loops into slow string
  # instructions.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    set_source_files_properties(${lowbit_codec_sources} PROPERTIES
      COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure;-fno-tree-loop-distribute-patterns")
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  set(neon -march=armv8-a)
  set(dotprod -march=armv8.2-a+dotprod)
  if(LOWBIT_ZIG_TARGET)  # it names processors, and not architectures
    set(neon -mcpu=baseline)
    set(dotprod -mcpu=baseline+dotprod)
  endif()
  lowbit_add_isa(neon neon DOT int8_dot.h SOURCES ${lowbit_isa_sources} ${lowbit_int8_sources}
    FLAGS ${neon})
  lowbit_add_isa(dotprod neon DOT dotprod.h SOURCES ${lowbit_int8_sources}
    FLAGS ${dotprod})
  lowbit_add_isa(i8mm neon DOT dotprod.h SOURCES kernels/cpu/matmul/micro/i8mm.cpp
    FLAGS ${dotprod}+i8mm)
  # Here GCC schedules before it allots registers, which hoists a step's loads and spills them.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    set(microkernels ${lowbit_isa_sources} ${lowbit_int8_sources} kernels/cpu/matmul/micro/i8mm.cpp)
    list(FILTER microkernels INCLUDE REGEX "matmul/micro/|pack/activations")
    set_source_files_properties(${microkernels} PROPERTIES COMPILE_OPTIONS -fno-schedule-insns)
  endif()
endif()
