# The kernels for ExecuTorch, against LOWBIT_EXECUTORCH_ROOT: its Python package or its source.
set(root ${LOWBIT_EXECUTORCH_ROOT})
set(is_package OFF)

# The runtime's headers and settings, and its libraries where they are known.
add_library(lowbit_executorch_runtime INTERFACE)
target_compile_features(lowbit_executorch_runtime INTERFACE cxx_std_17)
if(TARGET executorch_core)
  # The enclosing project has added ExecuTorch, and the targets carry its options.
  target_link_libraries(lowbit_executorch_runtime INTERFACE
    executorch_core $<TARGET_NAME_IF_EXISTS:extension_threadpool>)
  target_include_directories(lowbit_executorch_runtime SYSTEM INTERFACE
    $<TARGET_PROPERTY:executorch_core,INTERFACE_INCLUDE_DIRECTORIES>)
else()
  if(EXISTS ${root}/include/executorch/runtime)
    # The package's own CMake targets need CMake 3.28.
    set(is_package ON)
    set(includes ${root}/include)
    target_compile_definitions(lowbit_executorch_runtime INTERFACE ET_USE_THREADPOOL)
    target_link_directories(lowbit_executorch_runtime INTERFACE ${root}/lib)
    target_link_libraries(lowbit_executorch_runtime INTERFACE executorch executorch_threadpool)
  else()
    cmake_path(SET includes NORMALIZE ${root}/..)
  endif()
  if(NOT EXISTS ${includes}/executorch/runtime/kernel/operator_registry.h)
    message(FATAL_ERROR "LOWBIT_EXECUTORCH_ROOT is ${root}, which is neither the executorch "
      "package nor ExecuTorch's source in a folder named executorch")
  endif()
  target_compile_definitions(lowbit_executorch_runtime INTERFACE C10_USING_CUSTOM_GENERATED_MACROS)
  target_include_directories(lowbit_executorch_runtime SYSTEM INTERFACE
    ${includes} ${includes}/executorch/runtime/core/portable_type/c10)
endif()

add_library(lowbit_executorch_objects OBJECT
  decomposed_operators.cpp
  format_cache.cpp
  kernels.cpp
  lowbit_operators.cpp
  operands.cpp
  registry.cpp
  run.cpp
  torchao_operators.cpp
  torchao_panels.cpp)
target_link_libraries(lowbit_executorch_objects PRIVATE lowbit_options lowbit_executorch_runtime)
target_compile_options(lowbit_executorch_objects PRIVATE -fno-exceptions -fno-rtti)
set_target_properties(lowbit_executorch_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

function(lowbit_add_executorch_library target kind public_name core)
  add_library(${target} ${kind} $<TARGET_OBJECTS:lowbit_executorch_objects> ${ARGN})
  add_library(lowbit::${public_name} ALIAS ${target})
  target_include_directories(${target} INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/include)
  target_link_libraries(${target} PUBLIC ${core} lowbit_executorch_runtime)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME lowbit_executorch
    ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  install(TARGETS ${target})
endfunction()

if(TARGET lowbit_static)
  lowbit_add_executorch_library(lowbit_executorch_static STATIC executorch_static lowbit_static)
  install(FILES include/lowbit/executorch.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/lowbit)
endif()

# A shared library must share the runtime's one registry, as it does with the package's runtime.
if(NOT is_package)
  return()
endif()

# No symbol of the stock kernels is used, so the linker must be told to keep them.
set(stock_kernels executorch_kernels_quantized)
if(NOT APPLE)
  set(stock_kernels -Wl,--push-state,--no-as-needed ${stock_kernels} -Wl,--pop-state)
endif()

option(LOWBIT_EXECUTORCH_REPLACE_STOCK "Loading liblowbit_executorch.so takes over the stock embeddings" ON)
lowbit_add_executorch_library(lowbit_executorch SHARED executorch lowbit register_on_load.cpp)
target_link_libraries(lowbit_executorch PRIVATE lowbit_options)
target_compile_options(lowbit_executorch PRIVATE -fno-exceptions -fno-rtti)
target_compile_definitions(lowbit_executorch PRIVATE
  LOWBIT_EXECUTORCH_REPLACE_STOCK=$<BOOL:${LOWBIT_EXECUTORCH_REPLACE_STOCK}>)
if(LOWBIT_EXECUTORCH_REPLACE_STOCK)
  # register_on_load.cpp says why they must load first.
  target_link_libraries(lowbit_executorch PRIVATE ${stock_kernels})
endif()
# The registry keeps pointers into the library, so dlclose must leave it loaded.
target_link_options(lowbit_executorch PRIVATE $<$<NOT:$<PLATFORM_ID:Darwin>>:LINKER:-z,nodelete>)
set_target_properties(lowbit_executorch PROPERTIES INSTALL_RPATH "$ORIGIN;${root}/lib")

# The benchmark, which is built only when asked for.
if(TARGET lowbit_executorch_static)
  add_executable(executorch_embedding EXCLUDE_FROM_ALL
    ${PROJECT_SOURCE_DIR}/bench/executorch_embedding.cpp)
  target_link_libraries(executorch_embedding PRIVATE
    lowbit_executorch_static lowbit_options ${stock_kernels})
  set_target_properties(executorch_embedding PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
endif()
