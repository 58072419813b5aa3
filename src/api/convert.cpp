// The entry points for convert.
#include "src/api/call.h"
#include "src/api/quantize_options.h"

namespace lowbit {
namespace {

void convert(Call& call, const lowbit_convert_args& args) {
  if (call.on_gpu()) fail(LOWBIT_UNSUPPORTED, "it runs only on a CPU");
  const Matrix& out = call.output("out", args.out);
  const Matrix& source = call.input("tensor", args.tensor);
  require_shape("out", out, source.rows, source.cols);
  const bool requantizes = read_flag(args.requantize, "requantize");
  if (args.search != 0 && !requantizes) {
    fail(LOWBIT_INVALID_ARGUMENT, "search is set, but requantize is not");
  }
  lowbit_quantize_args asked = {};
  asked.search = args.search;
  const int64_t row =
      call.run(ConvertProblem{source, out, requantizes, resolve_options(out, asked)});
  if (row == kNoFault) return;
  const FormatName from = name_of(source.format);
  const FormatName to = name_of(out.format);
  if (requantizes) {
    fail_at(LOWBIT_UNREPRESENTABLE, row,
            "row %lld of the %s tensor has a NaN, an Inf or a range that %s cannot hold", ll(row),
            from.text, to.text);
  }
  fail_at(LOWBIT_UNREPRESENTABLE, row,
          "%s cannot hold the values of %s exactly (row %lld); set requantize to round them",
          to.text, from.text, ll(row));
}

}  // namespace
}  // namespace lowbit

using namespace lowbit;

lowbit_status lowbit_convert(lowbit_context* context, const lowbit_convert_args* args,
                             lowbit_error* error) {
  return perform("convert", context, args, error, convert);
}

lowbit_status lowbit_convert_query(lowbit_context* context, const lowbit_convert_args* args,
                                   lowbit_plan* plan, lowbit_error* error) {
  return query("convert", context, args, plan, error, convert);
}
