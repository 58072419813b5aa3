# A stranger's project, in C alone.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES C)
enable_testing()

if(CHECKOUT)
  add_subdirectory(${CHECKOUT} lowbit)
else()
  find_package(lowbit 0.1 REQUIRED)
endif()

set(examples ${CMAKE_CURRENT_SOURCE_DIR}/../../../bindings/examples)
foreach(kind lowbit static)
  add_executable(with_${kind} ${examples}/quickstart.c)
  target_link_libraries(with_${kind} PRIVATE lowbit::${kind})
endforeach()
