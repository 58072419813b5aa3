# Cross builds with the Clang in PyPI's `ziglang`, which brings each system's headers and libraries.
# LOWBIT_ZIG_TARGET is as in CMakePresets.json. `python3` must have the package.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES LOWBIT_ZIG_TARGET)

string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR ${LOWBIT_ZIG_TARGET})
if(LOWBIT_ZIG_TARGET MATCHES windows)
  set(CMAKE_SYSTEM_NAME Windows)
elseif(LOWBIT_ZIG_TARGET MATCHES macos)
  set(CMAKE_SYSTEM_NAME Darwin)
else()
  set(CMAKE_SYSTEM_NAME Linux)
  set(CMAKE_EXE_LINKER_FLAGS_INIT -dynamic)  # a static program cannot dlopen
endif()

execute_process(COMMAND python3 -c "import ziglang; print(ziglang.__path__[0], end='/zig')"
  OUTPUT_VARIABLE zig COMMAND_ERROR_IS_FATAL ANY)
set(CMAKE_C_COMPILER ${zig} cc -target ${LOWBIT_ZIG_TARGET})
set(CMAKE_CXX_COMPILER ${zig} c++ -target ${LOWBIT_ZIG_TARGET})
# Unless told not to, it adds debugging information, and UBSan wherever it does not optimize.
set(CMAKE_CXX_FLAGS_INIT "-g0 -fno-sanitize=undefined")
