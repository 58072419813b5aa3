# The kernel tests and the library again, with the source of the instruction sets that this machine
# lacks compiled over SIMDe.
set(LOWBIT_EMULATED_ISAS "avx_vnni;avx512;avx512_vnni" CACHE STRING "Those that SIMDe stands in for")
set(flags -O1 -DLOWBIT_QUICK_COMPILE -mavx2 -mfma -mf16c -Wno-psabi -w
  "SHELL:-isystem ${LOWBIT_SIMDE_ROOT}/include" "SHELL:-include tests/simde/intrinsics.h")
lowbit_add_isa_objects(simde_avx512 avx512 avx512 DOT int8_dot.h
  SOURCES ${lowbit_isa_sources} ${lowbit_int8_panel_sources} FLAGS ${flags})
lowbit_add_isa_objects(simde_avx512_vnni avx512_vnni avx512 DOT vnni_dot.h
  SOURCES ${lowbit_int8_sources} FLAGS ${flags})
lowbit_add_isa_objects(simde_avx_vnni avx_vnni avx2 DOT vnni_dot.h
  SOURCES ${lowbit_int8_sources} FLAGS ${flags})
lowbit_add_objects(simde_features features.cpp)
set_target_properties(simde_avx512 simde_avx512_vnni simde_avx_vnni PROPERTIES EXCLUDE_FROM_ALL ON)

add_library(simde_objects INTERFACE)
set(parts lowbit_baseline lowbit_avx2 simde_features)
if(avx_vnni IN_LIST LOWBIT_EMULATED_ISAS)
  list(APPEND parts simde_avx_vnni)
else()
  list(APPEND parts lowbit_avx_vnni)
endif()
# AVX-512's VNNI kernels call its others, so the two are emulated together.
if(avx512_vnni IN_LIST LOWBIT_EMULATED_ISAS)
  list(APPEND parts simde_avx512 simde_avx512_vnni)
else()
  list(APPEND parts lowbit_avx512 lowbit_avx512_vnni)
endif()
# SIMDe has no BF16 or AMX. Those kernels are linked as they are, and run where the processor can.
list(APPEND parts lowbit_avx512_bf16 lowbit_amx)
foreach(objects IN LISTS parts)
  target_sources(simde_objects INTERFACE $<TARGET_OBJECTS:${objects}>)
endforeach()
target_link_options(simde_objects INTERFACE LINKER:--wrap=_ZN6lowbit11detect_isasEv)
target_link_libraries(simde_objects INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

add_executable(simde_tests EXCLUDE_FROM_ALL)
target_link_libraries(simde_tests PRIVATE simde_objects unit_objects)
set_target_properties(simde_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_library(simde_library MODULE EXCLUDE_FROM_ALL)
target_link_libraries(simde_library PRIVATE simde_objects)
set_target_properties(simde_library PROPERTIES OUTPUT_NAME lowbit)
