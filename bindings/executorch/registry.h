// Puts a kernel into the runtime's registry, which ends the process if it is given one twice.
#pragma once

#include <executorch/runtime/kernel/operator_registry.h>

namespace lowbit_executorch {

// Takes the place of a kernel with the same name and key, if there is one.
executorch::runtime::Error add_or_replace(const executorch::runtime::Kernel& kernel);

}  // namespace lowbit_executorch
