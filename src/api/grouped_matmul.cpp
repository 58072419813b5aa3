// The entry points for grouped_matmul.
#include "src/api/activations.h"
#include "src/api/call.h"
#include "src/runtime/grouped.h"

namespace lowbit {
namespace {

constexpr int64_t kMostExperts = int64_t{1} << 30;

const Matrix& read_expert(const void* tensors, int64_t expert) {
  return static_cast<const lowbit_tensor* const*>(tensors)[expert]->matrix;
}

// One kernel must serve them all.
void require_alike(const Matrix& expert, const Matrix& first) {
  require_shape("it", expert, first.rows, first.cols);
  if (expert.format != first.format) {
    fail(LOWBIT_INVALID_ARGUMENT, "it is %s, but experts[0] is %s", name_of(expert.format).text,
         name_of(first.format).text);
  }
  if (expert.packing != first.packing) {
    fail(LOWBIT_INVALID_ARGUMENT, "either all the experts must be prepacked, or none");
  }
}

// Gives the rows of one expert.
int64_t read_experts(const Call& call, const lowbit_grouped_matmul_args& args, GroupedProblem& p) {
  p.experts = args.expert_count;
  if (p.experts < 1 || p.experts > kMostExperts) {
    fail(LOWBIT_INVALID_ARGUMENT, "expert_count is %lld, but must be from 1 to 2^30",
         ll(p.experts));
  }
  if ((args.experts == nullptr) == (args.stacked == nullptr)) {
    fail(LOWBIT_INVALID_ARGUMENT, "exactly one of experts and stacked must be given");
  }
  Matrix& first = p.whole.weights;
  if (args.stacked != nullptr) {
    first = call.input("stacked", args.stacked);
    if (first.rows % p.experts == 0) return first.rows / p.experts;
    fail(LOWBIT_INVALID_ARGUMENT, "stacked has %lld rows, which %lld experts cannot share equally",
         ll(first.rows), ll(p.experts));
  }
  for (int64_t expert = 0; expert < p.experts; ++expert) {
    try {
      const Matrix& own = call.input("the tensor", args.experts[expert]);
      if (expert == 0) first = own;
      require_alike(own, first);
    } catch (const Failure& failure) {
      fail(failure.status, "experts[%lld]: %s", ll(expert), failure.message);
    }
  }
  p.read_expert = read_expert;
  p.tensors = static_cast<const void*>(args.experts);
  return first.rows;
}

void grouped_matmul(Call& call, const lowbit_grouped_matmul_args& args) {
  require_zero(args.reserved, "args");
  GroupedProblem p = {};
  MatmulProblem& whole = p.whole;
  whole.batch_invariant = read_flag(args.batch_invariant, "batch_invariant");
  whole.why_no_gemm = "it allocates, and a grouped product does not";
  whole.out = call.output("out", args.out);
  const int64_t n = read_experts(call, args, p);
  suit_to_processor(whole, call.registry().isas());
  read_activations(args.activations, args.scale_ub, whole);
  p.ids = call.input("ids", args.ids, Holds::kIndices);
  whole.x = call.input("x", args.x);

  const int64_t slots = p.ids.rows * p.ids.cols;
  if (whole.x.rows != p.ids.rows && whole.x.rows != slots) {
    fail(LOWBIT_INVALID_ARGUMENT,
         "x has %lld rows, but must have one for each of the %lld tokens or of the %lld ids",
         ll(whole.x.rows), ll(p.ids.rows), ll(slots));
  }
  if (whole.x.cols != whole.k()) {
    fail(LOWBIT_INVALID_ARGUMENT, "x has %lld columns, but the experts have %lld", ll(whole.x.cols),
         ll(whole.k()));
  }
  require_shape("out", whole.out, slots, n);
  // The kernels are chosen for batches of up to twice the slots.
  check_shape("x with its padding", 2 * slots + 1, whole.k() + kMostPadding);
  if (!is_absent(args.bias)) {
    whole.bias = call.input("bias", args.bias);
    require_shape("bias", whole.bias, p.experts, n);
  }
  if (call.on_gpu()) {
    call.run(p);
    return;
  }
  const GroupedPlan plan(p, call.registry(), call.exec().kernel);
  call.run_on_cpu(plan.summary(), [&](const Executor& executor, uint8_t* workspace) {
    plan.run(executor, workspace);
  });
}

}  // namespace
}  // namespace lowbit

using namespace lowbit;

lowbit_status lowbit_grouped_matmul(lowbit_context* context, const lowbit_grouped_matmul_args* args,
                                    lowbit_error* error) {
  return perform("grouped_matmul", context, args, error, grouped_matmul);
}

lowbit_status lowbit_grouped_matmul_query(lowbit_context* context,
                                          const lowbit_grouped_matmul_args* args, lowbit_plan* plan,
                                          lowbit_error* error) {
  return query("grouped_matmul", context, args, plan, error, grouped_matmul);
}
