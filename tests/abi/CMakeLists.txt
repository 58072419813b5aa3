# The ABI tests do not link the library: they load it, as a stranger would.
add_executable(abi_tests exec_test.cpp format_test.cpp refusal_test.cpp tables_test.cpp)
target_compile_definitions(abi_tests PRIVATE LOWBIT_LIBRARY_PATH="$<TARGET_FILE:lowbit>"
  $<$<PLATFORM_ID:Windows>:NOMINMAX WIN32_LEAN_AND_MEAN>)
target_compile_options(abi_tests PRIVATE -O0)
target_link_libraries(abi_tests PRIVATE lowbit_options Catch2::Catch2WithMain ${CMAKE_DL_LIBS})
set_target_properties(abi_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(abi_tests lowbit)
add_test(NAME abi COMMAND abi_tests)
