# libggml-lowbit.so, for the ggml whose source is in LOWBIT_GGML_SOURCE. It uses that ggml's private
# headers, so it records which one it is, and declines any other.
file(STRINGS ${LOWBIT_GGML_SOURCE}/CMakeLists.txt version_lines
  REGEX "^set\\(GGML_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts "." ggml_version)
if(NOT ggml_version)
  message(FATAL_ERROR "${LOWBIT_GGML_SOURCE} is not ggml's source. In llama.cpp, that is the folder ggml")
endif()
execute_process(COMMAND git rev-parse HEAD WORKING_DIRECTORY ${LOWBIT_GGML_SOURCE}
  OUTPUT_VARIABLE ggml_commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${LOWBIT_GGML_SOURCE}/CMakeLists.txt)
if(ggml_commit)
  # A pull changes the commit, and git's index with it.
  execute_process(COMMAND git rev-parse --absolute-git-dir WORKING_DIRECTORY ${LOWBIT_GGML_SOURCE}
    OUTPUT_VARIABLE git_folder OUTPUT_STRIP_TRAILING_WHITESPACE)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${git_folder}/index)
endif()

add_library(ggml-lowbit MODULE
  buffer.cpp cpu_device.cpp graph.cpp host.cpp library.cpp operations.cpp pages.cpp plugin.cpp
  stored_weights.cpp)
target_compile_features(ggml-lowbit PRIVATE cxx_std_20)
target_compile_options(ggml-lowbit PRIVATE ${lowbit_warnings})
set_source_files_properties(host.cpp PROPERTIES COMPILE_DEFINITIONS
  "LOWBIT_GGML_VERSION=\"${ggml_version}\";LOWBIT_GGML_COMMIT=\"${ggml_commit}\"")
target_include_directories(ggml-lowbit SYSTEM PRIVATE
  ${LOWBIT_GGML_SOURCE}/include ${LOWBIT_GGML_SOURCE}/src)
target_link_libraries(ggml-lowbit PRIVATE lowbit ${CMAKE_DL_LIBS})
# ggml's CPU device points into it, so it must never be unloaded.
target_link_options(ggml-lowbit PRIVATE LINKER:-z,nodelete)
# It must name no symbol of ggml's. Unoptimized, the unused functions of ggml's headers would.
target_compile_options(ggml-lowbit PRIVATE -ffunction-sections)
target_link_options(ggml-lowbit PRIVATE LINKER:--gc-sections LINKER:-z,defs)
set_target_properties(ggml-lowbit PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
  INSTALL_RPATH "$ORIGIN" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

install(TARGETS ggml-lowbit LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
# The plug-in and the library alone, side by side in the prefix.
install(TARGETS ggml-lowbit lowbit
  LIBRARY DESTINATION . COMPONENT llama-plugin EXCLUDE_FROM_ALL NAMELINK_SKIP)
