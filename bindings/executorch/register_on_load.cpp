// Registers the kernels when liblowbit_executorch.so is loaded.
//
// A stock library that came later would end the process by registering one of the same names. For
// ExecuTorch's own that cannot happen: this library depends on it, so it has come already.
// torchao's is built by its user, and may come at any time. Its operators are therefore registered
// under keys, which name the tensors' types. A keyed kernel is no duplicate of torchao's unkeyed
// one, and the runtime prefers it.
#include <span>
#include <string_view>

#include "bindings/executorch/include/lowbit/executorch.h"
#include "bindings/executorch/registry.h"

namespace lowbit_executorch {
namespace {

using executorch::runtime::Kernel;

constexpr bool kReplacesStock = LOWBIT_EXECUTORCH_REPLACE_STOCK != 0;

// Each tensor is "type;order of axes", and the result repeats `out`. The types are Char 1, Int 3,
// Long 4, Half 5, Float 6 and BFloat16 15. A model that was cast after packing has Half or BFloat16
// scales, which must get here to be refused: torchao's kernel would read them as Float.
constexpr const char* kEmbeddingKeys[] = {
    "v1/1;0|6;0,1|1;0,1|3;0|6;0,1|6;0,1",  "v1/1;0|6;0,1|1;0,1|4;0|6;0,1|6;0,1",
    "v1/1;0|5;0,1|1;0,1|3;0|6;0,1|6;0,1",  "v1/1;0|5;0,1|1;0,1|4;0|6;0,1|6;0,1",
    "v1/1;0|15;0,1|1;0,1|3;0|6;0,1|6;0,1", "v1/1;0|15;0,1|1;0,1|4;0|6;0,1|6;0,1"};
constexpr const char* kSharedEmbeddingKeys[] = {"v1/1;0|3;0|6;0,1|6;0,1", "v1/1;0|4;0|6;0,1|6;0,1"};
constexpr const char* kNoKey[] = {nullptr};

std::span<const char* const> keys_for(std::string_view name) {
  if (!kReplacesStock && !name.starts_with("lowbit::")) return {};
  if (name.starts_with("torchao::_embedding_")) return kEmbeddingKeys;
  if (name.starts_with("torchao::_shared_embedding_")) return kSharedEmbeddingKeys;
  return kNoKey;
}

__attribute__((constructor)) void register_on_load() {
  for (const Kernel& kernel : kernels()) {
    for (const char* key : keys_for(kernel.name_)) {
      // It cannot return an error: the runtime ends the process if its table is full.
      static_cast<void>(add_or_replace(Kernel(kernel.name_, key, kernel.op_)));
    }
  }
}

}  // namespace
}  // namespace lowbit_executorch
