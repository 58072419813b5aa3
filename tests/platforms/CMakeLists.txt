# The tests that need only the shared library, and so can be built for any system.
add_executable(selftest selftest.c)
target_compile_options(selftest PRIVATE ${lowbit_warnings})
target_link_libraries(selftest PRIVATE lowbit)
# Windows looks for a DLL beside the program.
set_target_properties(selftest PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(CMAKE_CROSSCOMPILING)
  # Catch2 2 is one header. The link keeps this system's other headers out of the build.
  file(CREATE_LINK /usr/include/catch2 ${CMAKE_CURRENT_BINARY_DIR}/catch2 SYMBOLIC)
  file(CONFIGURE OUTPUT main.cpp CONTENT "#define CATCH_CONFIG_MAIN\n#include <cfloat>\n#include <catch2/catch.hpp>\n")
  add_library(catch2_with_main INTERFACE)
  target_sources(catch2_with_main INTERFACE ${CMAKE_CURRENT_BINARY_DIR}/main.cpp)
  target_include_directories(catch2_with_main SYSTEM INTERFACE ${CMAKE_CURRENT_BINARY_DIR})
  add_library(Catch2::Catch2WithMain ALIAS catch2_with_main)
  add_subdirectory(../abi abi)
endif()
