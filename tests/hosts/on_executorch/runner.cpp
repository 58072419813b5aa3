// Runs a program as a device would, and prints how many allocations its executions made, the first
// one included.
//
//   runner KERNELS PROGRAM.pte INPUT OUTPUT
//
// INPUT holds the bytes of the one input, at its largest shape. OUTPUT gets each output's in turn.
// KERNELS is
//   stock       those that were linked in, and none of lowbit's
//   registered  lowbit's, through the registry
//   scoped      lowbit's, for this method alone
//   wasteful    the same, but each call also takes one block from the heap
#include <executorch/extension/data_loader/buffer_data_loader.h>
#include <executorch/runtime/executor/method.h>
#include <executorch/runtime/executor/program.h>
#include <executorch/runtime/platform/runtime.h>
#include <lowbit/executorch.h>

#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "heap.h"

namespace {

using namespace executorch::runtime;
using executorch::aten::DimOrderType;
using executorch::aten::SizesType;
using executorch::aten::Tensor;
using executorch::aten::TensorImpl;
using Bytes = std::vector<uint8_t>;

constexpr int kExecutions = 3;

Bytes read_file(const char* path) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  Bytes bytes(file ? size_t(file.tellg()) : 0);
  file.seekg(0).read(reinterpret_cast<char*>(bytes.data()), std::streamsize(bytes.size()));
  return bytes;
}

OpFunction wasteful_kernels_work = nullptr;

void wasteful_kernel(KernelRuntimeContext& host, Span<EValue*> arguments) {
  const auto waste = std::make_unique<volatile char>();
  char volatile* volatile escaped = waste.get();  // so that the compiler must allocate
  *escaped = 1;
  wasteful_kernels_work(host, arguments);
}

// torchao's programs end with a view. The wholly static build has none of ExecuTorch's kernels.
Error ensure_view_copy() {
  constexpr const char* kName = "aten::view_copy.out";
  if (registry_has_op_function(kName)) return Error::Ok;
  return register_kernel(Kernel(kName, [](KernelRuntimeContext& /*host*/, Span<EValue*> arguments) {
    const Tensor& from = arguments[0]->toTensor();
    std::memcpy(arguments[2]->toTensor().mutable_data_ptr(), from.const_data_ptr(), from.nbytes());
  }));
}

Error choose_kernels(std::string_view choice, std::vector<Kernel>& scoped) {
  if (choice == "stock") return Error::Ok;
  if (choice == "registered") return lowbit_executorch::register_kernels();
  if (choice != "scoped" && choice != "wasteful") return Error::InvalidArgument;
  for (Kernel kernel : lowbit_executorch::kernels()) {
    if (choice == "wasteful" &&
        std::string_view(kernel.name_) == "quantized_decomposed::embedding_4bit.dtype_out") {
      wasteful_kernels_work = std::exchange(kernel.op_, wasteful_kernel);
    }
    scoped.push_back(kernel);
  }
  return Error::Ok;
}

Error execute(Method& method, Bytes& input, const char* output_path) {
  const Result<TensorInfo> info = method.method_meta().input_tensor_meta(0);
  ET_CHECK_OK_OR_RETURN_ERROR(info.error());
  ET_CHECK_OR_RETURN_ERROR(info->nbytes() == input.size(), InvalidArgument,
                           "INPUT's size is wrong");
  std::vector<SizesType> sizes(info->sizes().begin(), info->sizes().end());
  std::vector<DimOrderType> order(info->dim_order().begin(), info->dim_order().end());
  TensorImpl tensor(info->scalar_type(), ssize_t(sizes.size()), sizes.data(), input.data(),
                    order.data());

  const int64_t before = heap_allocations();
  for (int i = 0; i < kExecutions; ++i) {
    ET_CHECK_OK_OR_RETURN_ERROR(method.set_input(Tensor(&tensor), 0));
    ET_CHECK_OK_OR_RETURN_ERROR(method.execute());
  }
  const int64_t allocations = heap_allocations() - before;
  std::printf("%" PRId64 " allocations in %d executions\n", allocations, kExecutions);

  std::ofstream output(output_path, std::ios::binary);
  for (size_t i = 0; i < method.outputs_size(); ++i) {
    const Tensor& result = method.get_output(i).toTensor();
    output.write(result.const_data_ptr<char>(), std::streamsize(result.nbytes()));
  }
  return output ? Error::Ok : Error::AccessFailed;
}

Error run(const char* kernels, const char* program_path, const char* input_path,
          const char* output_path) {
  std::vector<Kernel> scoped;
  ET_CHECK_OK_OR_RETURN_ERROR(ensure_view_copy());
  ET_CHECK_OK_OR_RETURN_ERROR(choose_kernels(kernels, scoped));

  const Bytes file = read_file(program_path);
  executorch::extension::BufferDataLoader loader(file.data(), file.size());
  const Result<Program> program = Program::load(&loader);
  ET_CHECK_OK_OR_RETURN_ERROR(program.error());
  const Result<MethodMeta> meta = program->method_meta("forward");
  ET_CHECK_OK_OR_RETURN_ERROR(meta.error());

  std::vector<Bytes> planned(meta->num_memory_planned_buffers());
  std::vector<Span<uint8_t>> spans;
  for (size_t i = 0; i < planned.size(); ++i) {
    planned[i].resize(meta->memory_planned_buffer_size(i).get());
    spans.emplace_back(planned[i].data(), planned[i].size());
  }
  Bytes method_arena(1 << 20);
  Bytes temporary_arena(8 << 20);
  MemoryAllocator method_allocator(method_arena.size(), method_arena.data());
  MemoryAllocator temporary_allocator(temporary_arena.size(), temporary_arena.data());
  HierarchicalAllocator planned_memory({spans.data(), spans.size()});
  MemoryManager memory(&method_allocator, &planned_memory, &temporary_allocator);

  Result<Method> method = program->load_method("forward", &memory, nullptr, nullptr, nullptr,
                                               {scoped.data(), scoped.size()});
  ET_CHECK_OK_OR_RETURN_ERROR(method.error());
  Bytes input = read_file(input_path);
  return execute(method.get(), input, output_path);
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 5) {
    std::fputs("usage: runner KERNELS PROGRAM.pte INPUT OUTPUT\n", stderr);
    return 2;
  }
  runtime_init();
  const Error error = run(arguments[1], arguments[2], arguments[3], arguments[4]);
  if (error != Error::Ok) std::fprintf(stderr, "failed with error 0x%x\n", unsigned(error));
  return error == Error::Ok ? 0 : 1;
}
