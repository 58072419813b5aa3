// Checks of an importance and a factor, and the entry points that factor a Hessian.
#include "src/api/statistics.h"

#include "kernels/drivers/calibrated/factoring.h"

namespace lowbit {
namespace {

// The second is for an H whose entries were rounded, as to bf16, until it was slightly indefinite.
constexpr double kDampings[] = {0.01, 0.1};

void require_width(const char* name, int64_t cols) {
  if (cols <= Factor::kMostCols) return;
  fail(LOWBIT_UNSUPPORTED, "%s is for %lld columns, but the most is %lld", name, ll(cols),
       ll(Factor::kMostCols));
}

void check_importance(const Dense& importance) {
  for (int64_t col = 0; col < importance.cols; ++col) {
    const float value = importance.get(0, col);
    if (is_finite(value) && value >= 0) continue;
    fail_at(LOWBIT_INVALID_ARGUMENT, col, "importance[%lld] is %g, which is no mean square",
            ll(col), double(value));
  }
}

void check_hessian(const Dense& hessian) {
  for (int64_t row = 0; row < hessian.rows; ++row) {
    for (int64_t col = 0; col < hessian.cols; ++col) {
      const float value = hessian.get(row, col);
      if (is_finite(value) && (value >= 0 || row != col)) continue;
      fail_at(LOWBIT_INVALID_ARGUMENT, row, "hessian[%lld, %lld] is %g, which is no second moment",
              ll(row), ll(col), double(value));
    }
  }
}

// The kernel follows the columns as indices. Other damage gives poor codes, and nothing worse.
void check_factor(const Factor& factor) {
  bool is_sound = factor.is_marked();
  for (int64_t rank = 0; is_sound && rank < factor.cols(); ++rank) {
    const int64_t col = factor.column(rank);
    is_sound = col >= 0 && col < factor.cols() && is_finite(factor.pivots().get(0, rank));
  }
  if (is_sound) return;
  fail(LOWBIT_INVALID_ARGUMENT,
       "hessian_factor is not what lowbit_factor_hessian made for %lld columns", ll(factor.cols()));
}

// Gives a column at which H is not positive semidefinite, or kNoFault.
int64_t run_steps(const Executor& executor, const Kernel<FactorProblem>& kernel, FactorProblem p,
                  uint8_t* workspace) {
  for (p.step = 0; p.step < factoring_steps(p.hessian.cols); ++p.step) {
    const int64_t fault = executor.execute(kernel, p, kernel.schedule(p), workspace);
    if (fault != kNoFault) return fault;
  }
  return kNoFault;
}

void factor_hessian(Call& call, const lowbit_factor_hessian_args& args) {
  if (call.on_gpu()) fail(LOWBIT_UNSUPPORTED, "it runs only on a CPU");
  if (call.exec().slice_count > 1) {
    fail(LOWBIT_UNSUPPORTED, "its threads must meet between steps, so it cannot run in slices");
  }
  const int64_t cols = max<int64_t>(args.hessian.cols, 0);
  require_width("hessian", cols);
  const int64_t bytes = Factor::bytes_for(cols);
  uint8_t* out =
      call.is_query() ? nullptr : call.output("factor", args.factor, args.factor_bytes, bytes);
  FactorProblem p = {call.input("hessian", args.hessian), out, 0, 0};
  require_shape("hessian", p.hessian, cols, cols);
  if (call.is_query()) return void(call.run(p, bytes));

  check_hessian(p.hessian);
  const Choice<FactorProblem> choice = call.registry().select(p, call.exec().kernel);
  int64_t col = kNoFault;
  call.run_on_cpu(choice, [&](const Executor& executor, uint8_t* workspace) {
    for (const double damping : kDampings) {
      p.damping = damping;
      col = run_steps(executor, *choice.kernel, p, workspace);
      if (col == kNoFault) break;
    }
  });
  Factor(out, cols).set_mark(col == kNoFault);
  if (col == kNoFault) return;
  fail_at(LOWBIT_INVALID_ARGUMENT, col,
          "hessian is not positive semidefinite, as second moments are (column %lld)", ll(col));
}

}  // namespace

bool has_statistics(const lowbit_quantize_args& args) {
  return !is_absent(args.importance) || args.hessian_factor != nullptr ||
         args.hessian_factor_bytes != 0;
}

CalibratedProblem with_statistics(const Call& call, const QuantizeProblem& plain,
                                  const lowbit_quantize_args& args) {
  CalibratedProblem p = {
      plain, {}, args.hessian_factor != nullptr || args.hessian_factor_bytes != 0, nullptr};
  const char* name = p.has_factor ? "hessian_factor" : "importance";
  const int64_t cols = plain.out.cols;
  if (call.on_gpu()) fail(LOWBIT_UNSUPPORTED, "%s applies only on a CPU", name);
  require_width(name, cols);
  const char* other = !is_absent(args.rows)                         ? "rows"
                      : args.search != 0                            ? "search"
                      : args.rounding != 0                          ? "rounding"
                      : p.has_factor && !is_absent(args.importance) ? "importance"
                                                                    : nullptr;
  if (other != nullptr) fail(LOWBIT_INVALID_ARGUMENT, "%s and %s are both set", name, other);
  if (p.has_factor) {
    p.factor = call.input("hessian_factor", args.hessian_factor, args.hessian_factor_bytes,
                          Factor::bytes_for(cols));
    if (!call.is_query()) check_factor(Factor(p.factor, cols));
    return p;
  }
  if (has_fp8_elements(plain.out.format)) {
    fail(LOWBIT_INVALID_ARGUMENT, "importance is set, but does not apply to %s",
         name_of(plain.out.format).text);
  }
  p.importance = call.input("importance", args.importance);
  require_shape("importance", p.importance, 1, cols);
  if (!call.is_query()) check_importance(p.importance);
  return p;
}

}  // namespace lowbit

using namespace lowbit;

lowbit_status lowbit_factor_hessian(lowbit_context* context, const lowbit_factor_hessian_args* args,
                                    lowbit_error* error) {
  return perform("factor_hessian", context, args, error, factor_hessian);
}

lowbit_status lowbit_factor_hessian_query(lowbit_context* context,
                                          const lowbit_factor_hessian_args* args, lowbit_plan* plan,
                                          lowbit_error* error) {
  return query("factor_hessian", context, args, plan, error, factor_hessian);
}
