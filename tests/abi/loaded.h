// The library's functions, found by name. In namespace `support` they hide the header's
// declarations, which nothing here links to.
#pragma once

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include <cstdio>
#include <cstdlib>

#include "lowbit/lowbit.h"

namespace support {

inline void* find_function(const char* name) {
#ifdef _WIN32
  static const HMODULE library = LoadLibraryA(LOWBIT_LIBRARY_PATH);
  auto* function = reinterpret_cast<void*>(GetProcAddress(library, name));
#else
  static void* const library = dlopen(LOWBIT_LIBRARY_PATH, RTLD_NOW | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
#endif
  if (function == nullptr) {
    std::fprintf(stderr, "cannot load %s from %s\n", name, LOWBIT_LIBRARY_PATH);
    std::abort();
  }
  return function;
}

#define LOWBIT_LOAD(name)           \
  inline const auto lowbit_##name = \
      reinterpret_cast<decltype(&::lowbit_##name)>(find_function("lowbit_" #name))

LOWBIT_LOAD(version);
LOWBIT_LOAD(status_name);
LOWBIT_LOAD(context_create);
LOWBIT_LOAD(context_destroy);
LOWBIT_LOAD(context_threads);
LOWBIT_LOAD(context_device_name);
LOWBIT_LOAD(context_kernel_name);
LOWBIT_LOAD(device_count);
LOWBIT_LOAD(alloc);
LOWBIT_LOAD(free);
LOWBIT_LOAD(copy);
LOWBIT_LOAD(synchronize);
LOWBIT_LOAD(selftest);
LOWBIT_LOAD(known_format_name);
LOWBIT_LOAD(format_create);
LOWBIT_LOAD(format_parse);
LOWBIT_LOAD(format_destroy);
LOWBIT_LOAD(format_name);
LOWBIT_LOAD(format_describe);
LOWBIT_LOAD(format_plane);
LOWBIT_LOAD(tensor_create);
LOWBIT_LOAD(tensor_destroy);
LOWBIT_LOAD(tensor_format);
LOWBIT_LOAD(tensor_rows);
LOWBIT_LOAD(tensor_cols);
LOWBIT_LOAD(format_create_in);
LOWBIT_LOAD(format_parse_in);
LOWBIT_LOAD(tensor_create_in);
LOWBIT_LOAD(quantize);
LOWBIT_LOAD(quantize_query);
LOWBIT_LOAD(dequantize);
LOWBIT_LOAD(dequantize_query);
LOWBIT_LOAD(embedding);
LOWBIT_LOAD(embedding_query);
LOWBIT_LOAD(embedding_bag);
LOWBIT_LOAD(embedding_bag_query);
LOWBIT_LOAD(matmul);
LOWBIT_LOAD(matmul_query);
LOWBIT_LOAD(grouped_matmul);
LOWBIT_LOAD(grouped_matmul_query);
LOWBIT_LOAD(prepack);
LOWBIT_LOAD(prepack_query);

}  // namespace support
