#include "src/api/call.h"

namespace lowbit {
namespace {

void embedding(Call& call, const lowbit_embedding_args& args) {
  const Dense out = call.output("out", args.out);
  const Matrix& table = call.input("table", args.table);
  const Dense indices = call.input("indices", args.indices, Holds::kIndices);
  require_shape("indices", indices, 1, indices.cols);
  require_shape("out", out, indices.cols, table.cols);
  const int64_t place = call.run(EmbeddingProblem{table, indices, out});
  if (place == kNoFault) return;
  fail_at(LOWBIT_OUT_OF_RANGE, place, "indices[%lld] is %lld, but table has %lld rows", ll(place),
          ll(load_integer(indices.dtype, indices.data, place)), ll(table.rows));
}

}  // namespace
}  // namespace lowbit

using namespace lowbit;

lowbit_status lowbit_embedding(lowbit_context* context, const lowbit_embedding_args* args,
                               lowbit_error* error) {
  return perform("embedding", context, args, error, embedding);
}

lowbit_status lowbit_embedding_query(lowbit_context* context, const lowbit_embedding_args* args,
                                     lowbit_plan* plan, lowbit_error* error) {
  return query("embedding", context, args, plan, error, embedding);
}
