# The library as a guest in someone else's process.
add_executable(thread_tests threads_test.cpp)
target_compile_options(thread_tests PRIVATE -O1)
target_compile_definitions(thread_tests PRIVATE $<$<BOOL:${is_sanitized}>:LOWBIT_SANITIZED>)
target_link_libraries(thread_tests PRIVATE lowbit lowbit_options GTest::gtest_main)
add_test(NAME threads COMMAND thread_tests --gtest_brief=1)

# A sanitizer has a malloc of its own.
if(is_sanitized)
  return()
endif()

add_library(allocator OBJECT allocator.c)
target_link_libraries(allocator PUBLIC lowbit_options)

add_executable(allocation_tests allocation_test.cpp)
target_compile_options(allocation_tests PRIVATE -O1)
target_link_libraries(allocation_tests PRIVATE allocator lowbit GTest::gtest_main ZLIB::ZLIB)
add_test(NAME allocation COMMAND allocation_tests --gtest_brief=1)

add_executable(reloading reloading.c)
target_link_libraries(reloading PRIVATE allocator ${CMAKE_DL_LIBS})
add_test(NAME reloading COMMAND reloading $<TARGET_FILE:lowbit>)
