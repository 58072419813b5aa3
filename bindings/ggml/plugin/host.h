// The ggml that the plug-in has been loaded into.
//
// The plug-in is not linked to ggml. If it were, a different ggml would fail to load it with no
// word of why, or would get a second ggml loaded beside it.
#pragma once

#include <ggml-backend-impl.h>

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names
#define LOWBIT_HOST_FUNCTIONS(EACH) \
  EACH(backend_buffer_get_type)     \
  EACH(backend_buffer_init)         \
  EACH(backend_buffer_is_host)      \
  EACH(backend_buft_get_device)     \
  EACH(backend_dev_backend_reg)     \
  EACH(backend_dev_by_type)         \
  EACH(backend_get_device)          \
  EACH(backend_register)            \
  EACH(blck_size)                   \
  EACH(commit)                      \
  EACH(graph_n_nodes)               \
  EACH(nbytes)                      \
  EACH(op_name)                     \
  EACH(row_size)                    \
  EACH(tensor_overhead)             \
  EACH(type_name)                   \
  EACH(version)

namespace lowbit_for_ggml {

// Each is ggml's function of that name, after "ggml_".
struct HostFunctions {
#define LOWBIT_DECLARE(name) decltype(&ggml_##name) name;
  LOWBIT_HOST_FUNCTIONS(LOWBIT_DECLARE)
#undef LOWBIT_DECLARE
  int (*prec_get_src)(const ggml_tensor*, int);  // null in a ggml whose nodes cannot ask for one
};
// NOLINTEND(bugprone-macro-parentheses)

extern HostFunctions host;

// Fills `host` from a dlopen handle. Throws the reason if that ggml is not the one that the plug-in
// was built for.
void connect_to_host(void* library);

}  // namespace lowbit_for_ggml
