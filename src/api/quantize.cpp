// The entry points for quantize and dequantize.
#include "kernels/formats/fit/quantize_group.h"
#include "src/api/call.h"
#include "src/api/lookup.h"
#include "src/api/quantize_options.h"
#include "src/api/statistics.h"
#include "src/format/geometry.h"

namespace lowbit {
namespace {

// A kernel only says which band it could not hold. Finding out why is left to this slow path.
[[noreturn]] void fail_unrepresentable(const QuantizeProblem& p, int64_t top) {
  const FormatName format = name_of(p.out.format);
  GroupStats stats;
  for (int64_t row = top; row < region_of(p.out, top, 0).bottom; ++row) {
    for (int64_t col = 0; col < p.x.cols; ++col) {
      const float value = p.x.get(row, col);
      stats.add(value);
      if (is_finite(value)) continue;
      fail_at(LOWBIT_UNREPRESENTABLE, row, "x[%lld, %lld] is %s, which %s cannot hold (row %lld)",
              ll(row), ll(col), is_nan(value) ? "NaN" : "Inf", format.text, ll(row));
    }
  }
  if (p.out.format.is_unsigned && !p.out.format.has_zeros && stats.low < 0 && stats.high > 0) {
    fail_at(LOWBIT_UNREPRESENTABLE, top,
            "a group has values of both signs, for which %s needs zeros=yes (row %lld)",
            format.text, ll(top));
  }
  fail_at(LOWBIT_UNREPRESENTABLE, top,
          "values from %g to %g overflow the scale or bias of %s (row %lld%s)", double(stats.low),
          double(stats.high), format.text, ll(top), p.out.group_rows > 1 ? " and its group" : "");
}

void update(Call& call, QuantizeProblem staged, const Dense& rows) {
  const Matrix table = staged.out;
  require_separate_rows(table);
  require_shape("x", staged.x, rows.cols, table.cols);
  if (staged.options.tensor_scale != 0) {
    fail(LOWBIT_INVALID_ARGUMENT, "tensor_scale is set, but the other rows need the one they have");
  }
  staged.options.keeps_tensor_scale = true;
  staged.out = lay_out(table.format, rows.cols, table.cols);
  staged.out.outer = table.outer;
  const int64_t place = call.run(UpdateProblem{staged, rows, table});
  if (place == kNoFault) return;
  const int64_t row = rows.integer(place);
  if (row >= 0 && row < table.rows) fail_unrepresentable(staged, place);
  fail_at(LOWBIT_OUT_OF_RANGE, place, "rows[%lld] is %lld, but out has %lld rows", ll(place),
          ll(row), ll(table.rows));
}

void quantize(Call& call, const lowbit_quantize_args& args) {
  require_zero(args.reserved, "args");
  const Matrix& out = call.output("out", args.out);
  const QuantizeProblem problem = {call.input("x", args.x), out, resolve_options(out, args)};
  const bool is_calibrated = has_statistics(args);
  if (!is_absent(args.rows) && !is_calibrated)
    return update(call, problem, call.list("rows", args.rows));
  if (is_absent(args.rows)) require_shape("x", problem.x, out.rows, out.cols);
  const int64_t bad_band =
      is_calibrated ? call.run(with_statistics(call, problem, args)) : call.run(problem);
  if (bad_band != kNoFault) fail_unrepresentable(problem, bad_band);
}

void dequantize(Call& call, const lowbit_dequantize_args& args) {
  const Dense out = call.output("out", args.out);
  const Matrix& tensor = call.input("tensor", args.tensor);
  require_shape("out", out, tensor.rows, tensor.cols);
  call.run(DequantizeProblem{tensor, out});
}

}  // namespace
}  // namespace lowbit

using namespace lowbit;

lowbit_status lowbit_quantize(lowbit_context* context, const lowbit_quantize_args* args,
                              lowbit_error* error) {
  return perform("quantize", context, args, error, quantize);
}

lowbit_status lowbit_quantize_query(lowbit_context* context, const lowbit_quantize_args* args,
                                    lowbit_plan* plan, lowbit_error* error) {
  return query("quantize", context, args, plan, error, quantize);
}

lowbit_status lowbit_dequantize(lowbit_context* context, const lowbit_dequantize_args* args,
                                lowbit_error* error) {
  return perform("dequantize", context, args, error, dequantize);
}

lowbit_status lowbit_dequantize_query(lowbit_context* context, const lowbit_dequantize_args* args,
                                      lowbit_plan* plan, lowbit_error* error) {
  return query("dequantize", context, args, plan, error, dequantize);
}
