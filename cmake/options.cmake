# The compiler options that all of the project's C++ shares.

set(lowbit_warnings -Wall -Wextra $<$<BOOL:${LOWBIT_WERROR}>:-Werror>)

add_library(lowbit_options INTERFACE)
target_compile_features(lowbit_options INTERFACE cxx_std_20)
target_include_directories(lowbit_options INTERFACE
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
# Left alone, the compiler fuses multiplies with adds, intrinsics too, and bytes stop matching
# upstream's. Where a fused one is meant, the code says so.
target_compile_options(lowbit_options INTERFACE
  ${lowbit_warnings} -ffp-contract=off -fno-fast-math -fno-math-errno)

# Whatever the build type. A library that promises never to abort has no assertions unless asked.
target_compile_options(lowbit_options INTERFACE $<IF:$<BOOL:${LOWBIT_ASSERTIONS}>,-UNDEBUG,-DNDEBUG>)

if(LOWBIT_FORMATS)
  list(JOIN LOWBIT_FORMATS "\",\"" built_formats)
  target_compile_definitions(lowbit_options INTERFACE LOWBIT_FORMATS="${built_formats}")
endif()

function(lowbit_add_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE lowbit_options)
  # So that the linker can drop each function that is not used.
  target_compile_options(${name} PRIVATE -ffunction-sections -fdata-sections)
  set_target_properties(${name} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()
