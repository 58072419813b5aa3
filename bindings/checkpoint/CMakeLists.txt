# liblowbit_checkpoint.so, which opens checkpoints from C.
find_package(nlohmann_json 3.10 QUIET)
if(NOT nlohmann_json_FOUND)
  message(STATUS "nlohmann_json was not found, so liblowbit_checkpoint is left out")
  return()
endif()

add_library(lowbit_checkpoint SHARED checkpoint.cpp safetensors_file.cpp)
add_library(lowbit::checkpoint ALIAS lowbit_checkpoint)
target_include_directories(lowbit_checkpoint PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(lowbit_checkpoint PUBLIC lowbit
  PRIVATE $<BUILD_INTERFACE:lowbit_options> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_compile_options(lowbit_checkpoint PRIVATE -fexceptions)
set_target_properties(lowbit_checkpoint PROPERTIES
  EXPORT_NAME checkpoint CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
  INSTALL_RPATH "$ORIGIN" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(NOT APPLE AND NOT WIN32)
  set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/checkpoint.map)
  target_link_options(lowbit_checkpoint PRIVATE LINKER:--version-script=${version_script})
  set_target_properties(lowbit_checkpoint PROPERTIES LINK_DEPENDS ${version_script})
endif()

if(SKBUILD)
  install(TARGETS lowbit_checkpoint LIBRARY DESTINATION lowbit)
  install(FILES include/lowbit/checkpoint.h DESTINATION lowbit/include/lowbit)
else()
  set_target_properties(lowbit_checkpoint PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
  install(TARGETS lowbit_checkpoint EXPORT lowbit)
  install(FILES include/lowbit/checkpoint.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/lowbit)
endif()
