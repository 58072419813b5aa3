#include "bindings/executorch/registry.h"

#include <cstring>

#include "bindings/executorch/include/lowbit/executorch.h"
#include "bindings/executorch/run.h"

namespace lowbit_executorch {

using executorch::runtime::Kernel;

Error add_or_replace(const Kernel& kernel) {
  for (const Kernel& entry : executorch::runtime::get_registered_kernels()) {
    if (std::strcmp(entry.name_, kernel.name_) != 0 || entry.kernel_key_ != kernel.kernel_key_) {
      continue;
    }
    // The runtime has no call that removes a kernel. Its table is writable, since registering fills
    // it, and a method that is already loaded has its own copy of the pointer.
    const_cast<Kernel&>(entry).op_ = kernel.op_;
    return Error::Ok;
  }
  return executorch::runtime::register_kernel(kernel);
}

Error register_kernels() {
  ET_CHECK_OK_OR_RETURN_ERROR(prepare_to_run());
  for (const Kernel& kernel : kernels()) ET_CHECK_OK_OR_RETURN_ERROR(add_or_replace(kernel));
  return Error::Ok;
}

}  // namespace lowbit_executorch
