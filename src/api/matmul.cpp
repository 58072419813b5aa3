// The entry points for matmul and prepack.
#include "kernels/onednn/policy.h"
#include "src/api/activations.h"
#include "src/api/call.h"
#include "src/format/geometry.h"

namespace lowbit {
namespace {

void offer_onednn(const Call& call, MatmulProblem& p) {
  const lowbit_exec& exec = call.exec();
  p.why_no_gemm = onednn::why_not_offered(exec.parallel_for != nullptr || exec.slice_count > 0,
                                          exec.workspace != nullptr);
  if (p.why_no_gemm != nullptr) return;
  const Registry& registry = call.registry();
  const auto best_kernel = [&](const MatmulProblem& offered) {
    return registry.best(offered).kernel;
  };
  if (call.on_gpu() || !onednn::would_be_chosen(p, registry.isas(),
                                                registry.asked_for(p, exec.kernel), best_kernel)) {
    p.why_no_gemm = onednn::kWhyNotLoaded;
    return;
  }
  const Module& module = call.context().onednn.get();
  p.gemm = static_cast<const Gemm*>(module.table);
  p.why_no_gemm = module.why_not.c_str();
}

void matmul(Call& call, const lowbit_matmul_args& args) {
  require_zero(args.reserved, "args");
  MatmulProblem p = {};
  p.batch_invariant = read_flag(args.batch_invariant, "batch_invariant");
  suit_to_processor(p, call.registry().isas());
  p.out = call.output("out", args.out);
  p.weights = call.input("weights", args.weights);
  const bool quantized = args.x_quantized != nullptr;
  if (quantized && !is_absent(args.x)) {
    fail(LOWBIT_INVALID_ARGUMENT, "both x and x_quantized are given");
  }
  if (quantized && args.activations != 0) {
    fail(LOWBIT_INVALID_ARGUMENT, "activations is set, but x is quantized already");
  }
  read_activations(args.activations, args.scale_ub, p);
  if (quantized) {
    p.activations = Activations::kAlreadyQuantized;
    p.x_quantized = call.input("x_quantized", args.x_quantized);
  } else {
    p.x = call.input("x", args.x);
  }
  const int64_t m = quantized ? p.x_quantized.rows : p.x.rows;
  const int64_t k = quantized ? p.x_quantized.cols : p.x.cols;
  if (k != p.weights.cols) {
    fail(LOWBIT_INVALID_ARGUMENT, "x has %lld columns, but weights has %lld", ll(k),
         ll(p.weights.cols));
  }
  require_shape("out", p.out, m, p.weights.rows);
  if (p.weights.rows > 0) check_shape("x with its padding", m, k + kMostPadding);
  if (!is_absent(args.bias)) {
    p.bias = call.input("bias", args.bias);
    require_shape("bias", p.bias, 1, p.weights.rows);
  }
  offer_onednn(call, p);
  if (const int64_t row = call.run(p); row != kNoFault) {
    fail(LOWBIT_OUT_OF_MEMORY, "oneDNN could not multiply the weights from row %lld on", ll(row));
  }
}

// Gives the tensor as it lies in the caller's buffer; a query gives only its layout.
Matrix prepack(Call& call, const lowbit_prepack_args& args) {
  if (call.exec().slice_count != 0) fail(LOWBIT_UNSUPPORTED, "it cannot be run in slices");
  const Matrix& source = require(args.tensor, "tensor")->matrix;
  const Device device = call.context().placement.device;
  Matrix target = lay_out_prepacked(source, call.registry().fastest_packing(source, device));
  const bool is_rearranged = target.packing != Packing::kSource;
  target.prepacked = is_rearranged || !call.on_gpu();  // there a mere copy is tuned as its source

  // Tiles are read by the cache line, and slabs by the packet, so the buffer has room to align
  // them.
  const int64_t bytes = total_bytes(target);
  const int64_t slack = is_rearranged ? kWorkspaceAlignment - 1 : 0;
  uint8_t* start = call.output("buffer", args.buffer, args.buffer_bytes, bytes + slack);
  call.input("tensor", args.tensor);
  if (!call.is_query())
    target = placed_at(target, start + (-reinterpret_cast<uintptr_t>(start) & slack));
  call.run(PrepackProblem{source, target}, bytes + slack);
  return target;
}

}  // namespace
}  // namespace lowbit

using namespace lowbit;

lowbit_status lowbit_matmul(lowbit_context* context, const lowbit_matmul_args* args,
                            lowbit_error* error) {
  return perform("matmul", context, args, error, matmul);
}

lowbit_status lowbit_matmul_query(lowbit_context* context, const lowbit_matmul_args* args,
                                  lowbit_plan* plan, lowbit_error* error) {
  return query("matmul", context, args, plan, error, matmul);
}

lowbit_status lowbit_prepack(lowbit_context* context, const lowbit_prepack_args* args,
                             lowbit_tensor** packed, lowbit_error* error) {
  if (packed != nullptr) *packed = nullptr;
  return perform("prepack", context, args, error, [&](Call& call, const lowbit_prepack_args& ours) {
    require(packed, "packed");
    const Matrix matrix = prepack(call, ours);
    *packed =
        new lowbit_tensor{ours.tensor->format, matrix, /*read_only=*/true, ours.tensor->placement};
  });
}

lowbit_status lowbit_prepack_query(lowbit_context* context, const lowbit_prepack_args* args,
                                   lowbit_plan* plan, lowbit_error* error) {
  return query("prepack", context, args, plan, error, prepack);
}
