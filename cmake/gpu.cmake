# The GPU modules. Both compile the same kernels, each with its own platform header.

# The slowest to compile come first. Those of the second list depend on the chip's matrix cores, or
# name its vendor.
set(lowbit_gpu_portable_sources
  kernels/gpu/embedding/decode.cpp
  kernels/gpu/matmul/matvec.cpp
  kernels/gpu/embedding/bags.cpp
  kernels/gpu/codecs/prepack.cpp
  kernels/gpu/codecs/quantize.cpp
  kernels/gpu/codecs/quantize_tuned.cpp
  kernels/gpu/embedding/lookup.cpp
  kernels/gpu/embedding/rows.cpp
  kernels/gpu/matmul/gemm.cpp
  kernels/gpu/matmul/gemm_f32.cpp
  kernels/gpu/matmul/pieces.cpp
  kernels/gpu/matmul/routing.cpp
  kernels/gpu/readers/source.cpp)
set(lowbit_gpu_chip_sources
  kernels/gpu/matmul/gemm_fp8.cpp
  kernels/gpu/matmul/gemm_slabs.cpp
  kernels/gpu/matmul/gemm_weight_only.cpp
  kernels/gpu/common/lists.cpp
  kernels/gpu/common/module.cpp)
set(lowbit_gpu_sources ${lowbit_gpu_portable_sources} ${lowbit_gpu_chip_sources})

set(lowbit_gpu_definitions "")
if(LOWBIT_FEW_READERS)
  set(lowbit_gpu_definitions -DLOWBIT_FEW_READERS)
endif()

# CMake's own support for these languages needs a complete vendor installation, and a recent CMake
# for C++20. A command for each file needs neither. Sets `objects`.
function(lowbit_compile_for_gpu name)
  set(objects "")
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${name})
  foreach(source IN LISTS lowbit_gpu_sources)
    get_filename_component(stem ${source} NAME_WE)
    set(object ${PROJECT_BINARY_DIR}/${name}/${stem}.o)
    add_custom_command(OUTPUT ${object} DEPFILE ${object}.d VERBATIM
      DEPENDS ${PROJECT_SOURCE_DIR}/${source} COMMENT "Compiling ${source} for ${name}"
      COMMAND ${ARGN} -std=c++20 -O3 -DNDEBUG -I${PROJECT_SOURCE_DIR} -I${PROJECT_BINARY_DIR}/generated
        "-DLOWBIT_GPU_PLATFORM=\"kernels/gpu/${name}/platform.h\""
        ${lowbit_gpu_definitions} -MD -MF ${object}.d -c ${PROJECT_SOURCE_DIR}/${source} -o ${object})
    list(APPEND objects ${object})
  endforeach()
  set(objects ${objects} PARENT_SCOPE)
endfunction()

include(${CMAKE_CURRENT_LIST_DIR}/cuda_code.cmake)

if(LOWBIT_CUDA)
  find_package(CUDAToolkit 12.4 QUIET)  # the first whose PTX has the FP8 mma
endif()
if(LOWBIT_CUDA AND CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
  set(architectures 80 89 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 100 120)
  endif()
  set(LOWBIT_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "Compute capabilities, in order")
  lowbit_cuda_code_flags(flags ${LOWBIT_CUDA_ARCHITECTURES})
  # Rowwise scales came to cuBLASLt in 12.9.
  find_file(LOWBIT_CUBLAS_LT_HEADER cublasLt.h PATHS ${CUDAToolkit_INCLUDE_DIRS})
  if(LOWBIT_CUBLAS_LT_HEADER AND CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.9)
    list(APPEND flags -DLOWBIT_HAS_CUBLAS_LT)
    list(APPEND lowbit_gpu_sources kernels/gpu/cuda/cublas_lt.cpp)
  endif()
  lowbit_compile_for_gpu(cuda ${CUDAToolkit_NVCC_EXECUTABLE} -x cu -ccbin ${CMAKE_CXX_COMPILER}
    --fmad=false --threads 2 ${flags} -Xcompiler=-fPIC,-fvisibility=hidden,-ffp-contract=off)
  list(REMOVE_ITEM lowbit_gpu_sources kernels/gpu/cuda/cublas_lt.cpp)
  lowbit_add_module(cuda ${objects})
  target_link_libraries(lowbit_cuda PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
elseif(LOWBIT_CUDA)
  message(STATUS "No CUDA toolkit of version 12.4 or later was found, so its module is left out")
endif()

if(LOWBIT_ROCM)
  set(roots $ENV{ROCM_PATH} /opt/rocm)
  find_program(LOWBIT_HIP_COMPILER NAMES amdclang++ clang++ PATHS ${roots}
    PATH_SUFFIXES llvm/bin lib/llvm/bin NO_DEFAULT_PATH)
  find_program(LOWBIT_HIP_COMPILER NAMES clang++-22 clang++-21 clang++-20 clang++-19)
  find_path(LOWBIT_HIP_INCLUDE hip/hip_runtime_api.h HINTS ${roots} PATH_SUFFIXES include)
  find_library(LOWBIT_HIP_LIBRARY amdhip64 HINTS ${roots} PATH_SUFFIXES lib)
endif()
if(LOWBIT_ROCM AND LOWBIT_HIP_COMPILER AND LOWBIT_HIP_INCLUDE AND LOWBIT_HIP_LIBRARY)
  set(LOWBIT_ROCM_ARCHITECTURES gfx90a gfx942 gfx950 gfx1100 CACHE STRING "AMD chips")
  set(flags -x hip -nogpuinc -nogpulib -mcode-object-version=5 -D__HIP_PLATFORM_AMD__
    -idirafter ${LOWBIT_HIP_INCLUDE} -fPIC -fvisibility=hidden -ffp-contract=off)
  if(NOT LOWBIT_HIP_INCLUDE STREQUAL /usr/include)
    list(APPEND flags -isystem ${LOWBIT_HIP_INCLUDE})
  endif()
  foreach(chip IN LISTS LOWBIT_ROCM_ARCHITECTURES)
    execute_process(RESULT_VARIABLE unknown OUTPUT_QUIET ERROR_QUIET
      COMMAND ${LOWBIT_HIP_COMPILER} ${flags} --offload-arch=${chip} -fsyntax-only /dev/null)
    if(unknown)
      message(STATUS "${LOWBIT_HIP_COMPILER} does not know ${chip}, so that is left out")
    else()
      list(APPEND flags --offload-arch=${chip})
    endif()
  endforeach()
  lowbit_compile_for_gpu(rocm ${LOWBIT_HIP_COMPILER} ${flags})
  lowbit_add_module(rocm ${objects})
  target_link_libraries(lowbit_rocm PRIVATE ${LOWBIT_HIP_LIBRARY})
elseif(LOWBIT_ROCM)
  message(STATUS "HIP, or a clang for it, was not found, so the ROCm module is left out")
endif()
