// Registers two of torchao's names as torchao's own library does: with no key, when it is loaded.
// Its kernel fails, so a method that succeeds has run lowbit's.
#include <executorch/runtime/kernel/kernel_runtime_context.h>
#include <executorch/runtime/kernel/operator_registry.h>

namespace {

using namespace executorch::runtime;

void fail(KernelRuntimeContext& host, Span<EValue*> /*arguments*/) {
  host.fail(Error::NotSupported);
}

constexpr Kernel kKernels[] = {Kernel("torchao::_embedding_3bit.out", fail),
                               Kernel("torchao::_shared_embedding_3bit.out", fail)};

[[maybe_unused]] const Error registered = register_kernels({kKernels, std::size(kKernels)});

}  // namespace
