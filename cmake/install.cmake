# The shared and static libraries, and installing them: as a wheel's files, or as a system's.

include(CMakePackageConfigHelpers)

function(lowbit_add_library target kind public_name)
  add_library(${target} ${kind} ${lowbit_objects})
  add_library(lowbit::${public_name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME lowbit EXPORT_NAME ${public_name})
  target_include_directories(${target} INTERFACE
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${PROJECT_SOURCE_DIR}/bindings/cpp>"
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endfunction()

lowbit_add_library(lowbit SHARED lowbit)
target_link_options(lowbit PRIVATE LINKER:$<IF:$<PLATFORM_ID:Darwin,iOS>,-dead_strip,--gc-sections>)
if(NOT APPLE AND NOT WIN32)
  target_link_options(lowbit PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/lowbit.map)
  set_target_properties(lowbit PROPERTIES LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/lowbit.map)
endif()
set(headers include/lowbit/lowbit.h bindings/cpp/lowbit/lowbit.hpp)

if(SKBUILD)
  # A wheel cannot hold symbolic links, so it gets the one unversioned file.
  set(lowbit_library_folder lowbit)
  install(TARGETS lowbit LIBRARY DESTINATION lowbit RUNTIME DESTINATION lowbit)
  install(FILES ${headers} DESTINATION lowbit/include/lowbit)
  return()
endif()

set_target_properties(lowbit PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

# A program in C does not bring the C++ runtime with it.
lowbit_add_library(lowbit_static STATIC static)
set(runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER runtime INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")
list(REMOVE_DUPLICATES runtime)
target_link_libraries(lowbit_static PRIVATE ${runtime})

set(lowbit_library_folder ${CMAKE_INSTALL_LIBDIR})
install(TARGETS lowbit lowbit_static EXPORT lowbit)
install(FILES ${headers} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/lowbit)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/lowbit)
install(EXPORT lowbit NAMESPACE lowbit:: FILE lowbit-targets.cmake DESTINATION ${package})
write_basic_package_version_file(lowbit-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/lowbit-config.cmake ${PROJECT_BINARY_DIR}/lowbit-config-version.cmake
  DESTINATION ${package})

# The paths are from the file's own folder, so they hold for any --prefix.
file(RELATIVE_PATH includes_from_pc
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(APPEND runtime ${CMAKE_DL_LIBS})
list(JOIN runtime " -l" private_libraries)
configure_file(cmake/lowbit.pc.in lowbit.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/lowbit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
