find_package(OpenMP REQUIRED COMPONENTS CXX)

add_executable(matmul matmul.cpp ggml_peer.cpp limits.cpp onednn_peer.cpp)
set_source_files_properties(limits.cpp PROPERTIES COMPILE_OPTIONS "-march=native;-mavx2;-mfma")
foreach(root ${LOWBIT_GGML_ROOT} ${LOWBIT_ONEDNN_PEER_ROOT})
  target_include_directories(matmul SYSTEM PRIVATE ${root}/include)
  target_link_directories(matmul PRIVATE ${root}/lib)
endforeach()
target_link_libraries(matmul PRIVATE
  lowbit_ggml lowbit_options ggml-cpu ggml-base dnnl OpenMP::OpenMP_CXX)

add_executable(lookup lookup.cpp)
target_link_libraries(lookup PRIVATE lowbit lowbit_options)

add_executable(ggml_graph ggml_graph.cpp)
target_link_libraries(ggml_graph PRIVATE lowbit_ggml lowbit_options ggml-cpu)
