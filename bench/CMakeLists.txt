add_executable(matmul matmul.cpp ggml_peer.cpp limits.cpp)
set_source_files_properties(limits.cpp PROPERTIES COMPILE_OPTIONS -mavx2)
target_include_directories(matmul SYSTEM PRIVATE ${LOWBIT_GGML_ROOT}/include)
target_link_directories(matmul PRIVATE ${LOWBIT_GGML_ROOT}/lib)
target_link_libraries(matmul PRIVATE lowbit lowbit_options ggml-cpu ggml-base)

add_executable(lookup lookup.cpp)
target_link_libraries(lookup PRIVATE lowbit lowbit_options)
