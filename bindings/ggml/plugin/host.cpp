#include "host.h"

#include <dlfcn.h>
#include <ggml-impl.h>

#include <stdexcept>
#include <string>

namespace lowbit_for_ggml {
namespace {

template <class Function>
void find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function != nullptr) return;
  throw std::runtime_error(std::string("the host has no shared ggml with a function ") + name);
}

// A ggml that was built outside git has no commit to compare.
bool is_same_release() {
  const std::string theirs = host.commit();
  const std::string ours = LOWBIT_GGML_COMMIT;  // NOLINT(readability-redundant-string-init)
  const bool commits_agree = ours.empty() || theirs == "unknown" ||
                             ours.starts_with(theirs.substr(0, theirs.find("-dirty")));
  return commits_agree && std::string(host.version()) == LOWBIT_GGML_VERSION;
}

// Whether the host's accessor reads a field where we write it. Each field that is tried follows a
// table of functions, so this checks that table's length.
template <class Struct, class Pointer, class Accessor>
bool lies_alike(Pointer Struct::*field, Accessor read) {
  Struct with_room_to_miss[2] = {};
  const auto mark = reinterpret_cast<Pointer>(with_room_to_miss);
  with_room_to_miss[0].*field = mark;
  return read(with_room_to_miss) == mark;
}

// ggml's private structs and its operators' numbers also change within a version.
bool has_same_layout() {
  const auto is_named = [](ggml_op op, const std::string& name) {
    return name == host.op_name(op);
  };
  ggml_cgraph graph[2] = {};
  graph[0].n_nodes = 1;
  constexpr size_t kObjectHeaderBytes = 32;
  return lies_alike(&ggml_backend::device, host.backend_get_device) &&
         lies_alike(&ggml_backend_device::reg, host.backend_dev_backend_reg) &&
         lies_alike(&ggml_backend_buffer::buft, host.backend_buffer_get_type) &&
         lies_alike(&ggml_backend_buffer_type::device, host.backend_buft_get_device) &&
         host.graph_n_nodes(graph) == 1 &&
         host.tensor_overhead() == kObjectHeaderBytes + sizeof(ggml_tensor) &&
         is_named(GGML_OP_MUL_MAT, "MUL_MAT") && is_named(GGML_OP_MUL_MAT_ID, "MUL_MAT_ID") &&
         is_named(GGML_OP_GET_ROWS, "GET_ROWS") && is_named(GGML_OP_CUSTOM, "CUSTOM");
}

}  // namespace

HostFunctions host;

void connect_to_host(void* library) {
#define LOWBIT_FIND(name) find(library, "ggml_" #name, host.name);
  LOWBIT_HOST_FUNCTIONS(LOWBIT_FIND)
#undef LOWBIT_FIND
  host.prec_get_src =
      reinterpret_cast<decltype(host.prec_get_src)>(dlsym(library, "ggml_prec_get_src"));
  const std::string theirs = std::string(host.version()) + " (commit " + host.commit() + ")";
  const std::string advice = "; build it with LOWBIT_GGML_SOURCE naming the host's ggml";
  if (!is_same_release()) {
    const std::string commit = std::string(LOWBIT_GGML_COMMIT).substr(0, 9);
    throw std::runtime_error("it was built for ggml " LOWBIT_GGML_VERSION " (commit " +
                             (commit.empty() ? "unknown" : commit) + "), but the host has " +
                             theirs + advice);
  }
  if (!has_same_layout()) {
    throw std::runtime_error("the host's ggml " + theirs +
                             " has other structs or operators than the one it was built for" +
                             advice);
  }
}

}  // namespace lowbit_for_ggml
