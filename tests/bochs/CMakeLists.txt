# The kernel tests as one static program, and what boots it on Bochs.
enable_language(ASM)

add_executable(static_tests EXCLUDE_FROM_ALL ${lowbit_objects})
target_link_libraries(static_tests PRIVATE unit_objects)
target_link_options(static_tests PRIVATE -static -no-pie -s)

add_executable(bochs_boot EXCLUDE_FROM_ALL boot.S)
target_link_options(bochs_boot PRIVATE LINKER:-Ttext=0x7C00)
add_executable(bochs_system EXCLUDE_FROM_ALL system.c)
target_compile_options(bochs_system PRIVATE ${lowbit_warnings} -ffreestanding -fno-pie
  -fno-stack-protector -fno-asynchronous-unwind-tables -mgeneral-regs-only)
target_link_options(bochs_system PRIVATE -T ${CMAKE_CURRENT_SOURCE_DIR}/system.ld)
foreach(image bochs_boot bochs_system)
  target_link_options(${image} PRIVATE
    -nostdlib -static -no-pie LINKER:--oformat=binary,--build-id=none)
  add_dependencies(static_tests ${image})
endforeach()
