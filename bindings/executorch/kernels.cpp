// The operators under their names, in the form that the runtime calls.
#include <executorch/extension/kernel_util/make_boxed_from_unboxed_functor.h>

#include "bindings/executorch/include/lowbit/executorch.h"
#include "bindings/executorch/operators.h"
#include "bindings/executorch/run.h"

namespace lowbit_executorch {
namespace {

using executorch::runtime::Kernel;

// The runtime ignores what a kernel returns, and takes its error from the context.
template <auto Operator>
struct FailsMethod;

template <class... Arguments, Error (*Operator)(KernelRuntimeContext&, Arguments...)>
struct FailsMethod<Operator> {
  static void run(KernelRuntimeContext& host, Arguments... arguments) {
    if (const Error error = Operator(host, arguments...); error != Error::Ok) host.fail(error);
  }
};

}  // namespace

// The name is a template's argument too, for the runtime's profiler.
#define LOWBIT_KERNEL(name, function)                             \
  [] {                                                            \
    static constexpr char kName[] = name;                         \
    return executorch::extension::make_boxed_kernel(              \
        kName, EXECUTORCH_FN(FailsMethod<function>::run, kName)); \
  }()

#define LOWBIT_DECOMPOSED_KERNELS(name, bits)                                       \
  LOWBIT_KERNEL("quantized_decomposed::" name ".out", Decomposed<bits>::embedding), \
      LOWBIT_KERNEL("quantized_decomposed::" name ".dtype_out", Decomposed<bits>::embedding_dtype)

#define LOWBIT_TORCHAO_KERNELS(bits)                                               \
  LOWBIT_KERNEL("torchao::_embedding_" #bits "bit.out", Torchao<bits>::embedding), \
      LOWBIT_KERNEL("torchao::_shared_embedding_" #bits "bit.out",                 \
                    Torchao<bits>::shared_embedding)

executorch::runtime::Span<const Kernel> kernels() {
  static const Kernel all[] = {LOWBIT_KERNEL("lowbit::linear.out", linear),
                               LOWBIT_KERNEL("lowbit::embedding.out", embedding),
                               LOWBIT_DECOMPOSED_KERNELS("embedding_byte", 8),
                               LOWBIT_DECOMPOSED_KERNELS("embedding_4bit", 4),
                               LOWBIT_DECOMPOSED_KERNELS("embedding_2bit", 2),
                               LOWBIT_TORCHAO_KERNELS(1),
                               LOWBIT_TORCHAO_KERNELS(2),
                               LOWBIT_TORCHAO_KERNELS(3),
                               LOWBIT_TORCHAO_KERNELS(4),
                               LOWBIT_TORCHAO_KERNELS(5),
                               LOWBIT_TORCHAO_KERNELS(6),
                               LOWBIT_TORCHAO_KERNELS(7),
                               LOWBIT_TORCHAO_KERNELS(8)};
  // If this fails, each kernel says so when it is called.
  static_cast<void>(prepare_to_run());
  return {all, std::size(all)};
}

}  // namespace lowbit_executorch
