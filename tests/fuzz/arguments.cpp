// Any arguments to any operation and kernel, over tensors of any bytes.
#include "tests/fuzz/operands.h"

namespace support {
namespace {

lowbit_context* context() {
  static const Context only = make_context();
  return only.get();
}

class Trial : Operands {
 public:
  Trial(const uint8_t* data, size_t size) : Operands(data, size), format_(format()) {
    const int64_t units[] = {1, 16, 32, 256};
    const int64_t unit = units[below(4)];
    cols_ = std::min(this->size(800 / unit), INT64_MAX / unit) * unit;
    rows_ = this->size(below(8) == 7 ? 140 : 20, cols_ == 0);
    if (rows_ == 0 && maybe()) cols_ = this->size(0, true);
  }

  void run() {
    constexpr void (Trial::*kOperations[])() = {
        &Trial::quantize,      &Trial::dequantize, &Trial::convert,        &Trial::embedding,
        &Trial::embedding_bag, &Trial::matmul,     &Trial::grouped_matmul, &Trial::calibrated};
    (this->*kOperations[below(std::ssize(kOperations))])();
  }

 private:
  const lowbit_tensor* source(const std::string& format) {
    lowbit_prepack_args args = {sizeof args, tensor(format, rows_, cols_), nullptr, 0, nullptr};
    auto plan = sized<lowbit_plan>();
    if (!maybe() || !succeeds(lowbit_prepack_query, context(), &args, &plan) || is_query()) {
      return args.tensor;
    }
    args.buffer_bytes = usually(plan.output_bytes);
    args.buffer = memory(args.buffer_bytes);
    lowbit_tensor* packed = nullptr;
    return succeeds(lowbit_prepack, context(), &args, &packed) ? keep(packed) : args.tensor;
  }

  const char* any_kernel_like(const std::string& chosen) {
    std::vector<const char*> names;
    for (int64_t i = 0; const char* name = lowbit_context_kernel_name(context(), i); ++i) {
      if (chosen.starts_with(std::string(name, std::strchr(name, '.') + 1))) names.push_back(name);
    }
    return names[below(std::ssize(names))];
  }

  // What a query refuses, the operation must refuse too. What it takes can fail only on its data.
  template <class Args, class Query, class Operation>
  void call(Query query, Operation operation, Args args) {
    auto exec = sized<lowbit_exec>();
    auto plan = sized<lowbit_plan>();
    args.exec = &exec;
    args.struct_size = below(32) == 31 ? 8 * below(sizeof args / 8) : sizeof args;
    exec.threads = usually(0);
    exec.slice_count = usually(int32_t(maybe() ? below(5) : 0));
    exec.slice_index = usually(int32_t(below(std::max(exec.slice_count, 1))));
    lowbit_error asked = answer_of(query, context(), &args, &plan);
    if (asked.status == LOWBIT_OK && maybe()) {
      exec.kernel = any_kernel_like(plan.kernel);
      asked = answer_of(query, context(), &args, &plan);
    }
    require(plan.workspace_bytes <= INT64_MAX && plan.output_bytes <= INT64_MAX, "sizes are sane");
    if (is_query() || plan.workspace_bytes > 1 << 26) return;
    if (asked.status == LOWBIT_OK && maybe()) {
      exec.workspace = memory(plan.workspace_bytes);
      exec.workspace_bytes = exec.workspace != nullptr ? plan.workspace_bytes : 0;
    }
    const lowbit_error done = answer_of(operation, context(), &args);
    require(asked.status == LOWBIT_OK || done.status != LOWBIT_OK, "a query agrees", asked.message);
    require(asked.status != LOWBIT_OK || std::strstr(done.message, "workspace has") == nullptr,
            "the queried workspace is enough", done.message);
  }

  void quantize() {
    auto args = sized<lowbit_quantize_args>();
    args.out = tensor(format_, rows_, cols_);
    const int64_t count = maybe() ? rows_ : size(9);
    args.x = floats(count, cols_);
    if (count != rows_) args.rows = indices(count, rows_);
    if (maybe()) args.rounding = choice(LOWBIT_ROUNDING_RCEIL);
    if (maybe()) args.recipe = choice(LOWBIT_RECIPE_SYMMETRIC_NO_CLIP);
    if (maybe()) args.search = choice(LOWBIT_SEARCH_MSE);
    args.seed = usually(uint64_t{0});
    args.scale_ub = usually(0.0F);
    args.tensor_scale = usually(0.0F);
    call(lowbit_quantize_query, lowbit_quantize, args);
  }

  // Any floats, or the second moments of one sample, which are singular.
  lowbit_dense moments(int64_t rows) {
    const lowbit_dense given = floats(rows, cols_);
    const bool is_whole =
        given.data != nullptr && given.rows == rows && given.cols == cols_ && given.row_stride == 0;
    if (!is_whole || is_query() || maybe()) return given;
    const auto dtype = lowbit::DType(given.dtype);
    for (int64_t i = 0; i < rows * cols_ && uint64_t(i + 1) * size_of(dtype) <= given.bytes; ++i) {
      store_float(dtype, static_cast<uint8_t*>(given.data), i,
                  float(i / cols_ % 5 * (i % cols_ % 5)));
    }
    return given;
  }

  void calibrated() {
    if (cols_ > 256 && !is_query()) return;  // it would take most of the time
    auto args = sized<lowbit_quantize_args>();
    args.out = tensor(format_, rows_, cols_);
    args.x = floats(rows_, cols_);
    if (maybe()) {
      args.importance = moments(1);
    } else {
      lowbit_factor_hessian_args factoring = {sizeof factoring, moments(cols_), nullptr, 0,
                                              nullptr};
      auto plan = sized<lowbit_plan>();
      if (!succeeds(lowbit_factor_hessian_query, context(), &factoring, &plan)) return;
      args.hessian_factor_bytes = factoring.factor_bytes = usually(plan.output_bytes);
      args.hessian_factor = factoring.factor = memory(factoring.factor_bytes);
      call(lowbit_factor_hessian_query, lowbit_factor_hessian, factoring);
    }
    call(lowbit_quantize_query, lowbit_quantize, args);
  }

  void dequantize() {
    call(lowbit_dequantize_query, lowbit_dequantize,
         lowbit_dequantize_args{0, source(format_), floats(rows_, cols_), nullptr});
  }

  void convert() {
    call(lowbit_convert_query, lowbit_convert,
         lowbit_convert_args{0, source(format_), tensor(maybe() ? format() : format_, rows_, cols_),
                             nullptr, choice(1), maybe() ? choice(LOWBIT_SEARCH_MSE) : 0});
  }

  template <class Args>
  void add_lookup(Args& args, int64_t count, int64_t out_rows, int64_t out_cols) {
    args.indices = indices(count, rows_);
    if (below(4) == 3) {
      args.packed_out = tensor(maybe() ? format() : format_, out_rows, out_cols);
    } else {
      args.out = floats(out_rows, out_cols);
    }
    if (maybe()) args.skipped = indices(1, 0);
    args.bad_indices = choice(LOWBIT_BAD_INDICES_SKIP);
  }

  void embedding() {
    auto args = sized<lowbit_embedding_args>();
    args.table = source(format_);
    const int64_t count = size(20);
    add_lookup(args, count, count, cols_);
    call(lowbit_embedding_query, lowbit_embedding, args);
  }

  void embedding_bag() {
    std::vector<lowbit_feature> features(1 + below(3));
    for (lowbit_feature& feature : features) {
      feature.table = source(maybe() ? format() : format_);
      if (maybe()) feature.remap = indices(rows_, rows_);
      feature.has_padding_idx = choice(1);
      feature.padding_idx = usually(feature.has_padding_idx != 0 ? below(4) : 0);
    }
    auto args = sized<lowbit_embedding_bag_args>();
    args.features = features.data();
    args.feature_count = std::ssize(features);
    args.pooling = choice(LOWBIT_POOLING_NONE);
    args.omit_last_offset = choice(1);
    const int64_t count = size(150);
    const int64_t batch = std::min(size(5), INT64_MAX / 4);
    const int64_t bags = batch * args.feature_count;
    args.offsets = integers(bags + int(args.omit_last_offset == 0), [&](int64_t i) {
      return i == bags ? count : std::min(count, i * i * i);
    });
    if (maybe()) args.weights = floats(1, count);
    if (args.pooling == LOWBIT_POOLING_NONE) {
      add_lookup(args, count, count, cols_);
    } else {
      add_lookup(args, count, batch, std::min(cols_, INT64_MAX / 4) * args.feature_count);
    }
    lowbit_table_set* set = nullptr;
    if (maybe() &&
        succeeds(lowbit_table_set_create, context(), args.features, args.feature_count, &set)) {
      args.table_set = set;
      args.features = nullptr;
      args.feature_count = usually(0);
    }
    call(lowbit_embedding_bag_query, lowbit_embedding_bag, args);
    lowbit_table_set_destroy(set);
  }

  void matmul() {
    auto args = sized<lowbit_matmul_args>();
    args.weights = source(format_);
    const int64_t m = size(below(8) == 7 ? 40 : 6, rows_ == 0 && cols_ == 0);
    if (below(4) == 3) {
      args.x_quantized = tensor(maybe()   ? "int8:group=32,scale=f32"
                                : maybe() ? format()
                                          : format_,
                                m, cols_);
    } else {
      args.x = floats(m, cols_);
      args.activations = choice(LOWBIT_ACTIVATIONS_FP8);
    }
    if (maybe()) args.bias = floats(1, rows_);
    args.out = floats(m, rows_);
    args.scale_ub = usually(0.0F);
    args.batch_invariant = choice(1);
    call(lowbit_matmul_query, lowbit_matmul, args);
  }

  void grouped_matmul() {
    auto args = sized<lowbit_grouped_matmul_args>();
    const lowbit_tensor* experts[3] = {};
    const int64_t count = 1 + below(std::ssize(experts));
    const bool is_stacked = maybe();
    for (int64_t i = 0; i < (is_stacked ? 1 : count); ++i) experts[i] = source(format_);
    if (is_stacked) {
      args.stacked = experts[0];
      args.expert_count = usually(count);
    } else {
      args.experts = experts;
      args.expert_count = count;
    }
    const int64_t n = is_stacked ? rows_ / count : rows_;
    const int64_t slots = below(12);
    args.ids = indices(slots, count);
    args.x = floats(maybe() ? 1 : slots, cols_);
    if (maybe()) args.bias = floats(count, n);
    args.out = floats(slots, n);
    args.activations = choice(LOWBIT_ACTIVATIONS_FP8);
    args.batch_invariant = choice(1);
    call(lowbit_grouped_matmul_query, lowbit_grouped_matmul, args);
  }

  std::string format_;
  int64_t rows_;
  int64_t cols_;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT(*-naming)
  Trial(data, size).run();
  return 0;
}

}  // namespace support
