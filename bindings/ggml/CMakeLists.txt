# lowbit::ggml, against the ggml that is installed in LOWBIT_GGML_ROOT. A host that builds its own
# ggml can just as well compile the one source file itself.
add_library(lowbit_ggml STATIC lowbit_ggml.cpp)
add_library(lowbit::ggml ALIAS lowbit_ggml)
set_target_properties(lowbit_ggml PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features(lowbit_ggml PRIVATE cxx_std_17)
target_compile_options(lowbit_ggml PRIVATE ${lowbit_warnings})
target_include_directories(lowbit_ggml PUBLIC .)
target_include_directories(lowbit_ggml SYSTEM PUBLIC ${LOWBIT_GGML_ROOT}/include)
target_link_directories(lowbit_ggml PUBLIC ${LOWBIT_GGML_ROOT}/lib)
target_link_libraries(lowbit_ggml PUBLIC lowbit ggml-base)
