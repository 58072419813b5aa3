#include "src/selftest/cases.h"

#include <cmath>

#include "kernels/drivers/calibrated/factor.h"
#include "kernels/formats/built.h"
#include "kernels/formats/rules.h"
#include "src/format/geometry.h"
#include "src/text.h"

namespace lowbit::selftest {
namespace {

bool is_built(const char* name) {
  return any_width_of_any_scheme([=](const SchemeRow& row, int bits) {
    return is_name_of(name, row, bits) && is_built(row, bits);
  });
}

// At least one format of every scheme that is built.
std::vector<std::string> format_names() {
  std::vector<std::string> names;
  for (const SchemeRow& row : kSchemes) {
    std::string_view examples = *row.examples != '\0' ? row.examples : row.name;
    while (!examples.empty()) names.emplace_back(take(examples, ' '));
  }
  std::erase_if(names, [](const std::string& name) { return !is_built(name.c_str()); });
  return names;
}

struct Shape {
  int64_t m;
  int64_t rows;
  int64_t cols;
  DType dtype;
  int64_t skew;
};

// Aligned and not, ragged and not, tiny, one tile and several, and long enough to split.
constexpr Shape kShapes[] = {{3, 32, 1280, DType::kF16, 0},  {132, 144, 128, DType::kBF16, 0},
                             {18, 60, 224, DType::kF32, 0},  {20, 12, 32, DType::kF32, 0},
                             {5, 44, 1061, DType::kBF16, 3}, {1, 16, 4352, DType::kF32, 4}};

template <class Args>
Args args_on(const Side& side) {
  Args args = {};
  args.struct_size = sizeof args;
  args.exec = side.exec();
  return args;
}

std::vector<int64_t> some_rows(int64_t count, int64_t rows, bool some_pruned) {
  std::vector<int64_t> list(count);
  for (int64_t i = 0; i < count; ++i) list[i] = some_pruned && i % 7 == 3 ? -1 : i * i * 5 % rows;
  return list;
}

Call quantize(Trial& trial, const Format& format, const Shape& shape, bool updates) {
  const int64_t rows = updates ? 9 : shape.rows;
  const Plain x = trial.random(shape.dtype, rows, shape.cols);
  const Plain list = trial.list(DType::kI32, some_rows(rows, shape.rows, false));
  const Packed out = trial.packed(format, shape.rows, shape.cols);
  return [=](Side& side, lowbit_error* error) {
    auto args = args_on<lowbit_quantize_args>(side);
    args.x = side(x);
    args.out = side(out);
    if (updates) args.rows = side(list);
    return lowbit_quantize(side.context(), &args, error);
  };
}

// A Hessian of `cols` inputs that all share one random part.
Plain hessian(Trial& trial, int64_t cols) {
  std::vector<float> values(cols * cols);
  const auto shared = [](int64_t col) { return float(col * col % 17) / 8 - 1; };
  for (int64_t i = 0; i < cols * cols; ++i) {
    values[i] = shared(i / cols) * shared(i % cols) + (i / cols == i % cols ? 0.25F : 0);
  }
  return trial.floats(cols, cols, values);
}

// With no format, only the factoring.
Call calibrated(Trial& trial, const Shape& shape, const Format* format) {
  const Plain moments = hessian(trial, shape.cols);
  const auto bytes = uint64_t(Factor::bytes_for(shape.cols));
  const int64_t factor = trial.bytes(int64_t(bytes));
  const Plain x = trial.random(shape.dtype, shape.rows, shape.cols);
  const Packed out = format != nullptr ? trial.packed(*format, shape.rows, shape.cols) : Packed{};
  return [=, quantizes = format != nullptr](Side& side, lowbit_error* error) {
    const lowbit_factor_hessian_args factoring = {sizeof factoring, side(moments), side.at(factor),
                                                  bytes, quantizes ? nullptr : side.exec()};
    const lowbit_status status = lowbit_factor_hessian(side.context(), &factoring, error);
    if (status != LOWBIT_OK || !quantizes) return status;
    auto args = args_on<lowbit_quantize_args>(side);
    args.x = side(x);
    args.out = side(out);
    args.hessian_factor = factoring.factor;
    args.hessian_factor_bytes = bytes;
    return lowbit_quantize(side.context(), &args, error);
  };
}

Call dequantize(Trial& trial, const Packed& tensor, const Shape& shape) {
  const Plain out = trial.plain(shape.dtype, shape.rows, shape.cols);
  return [=](Side& side, lowbit_error* error) {
    auto args = args_on<lowbit_dequantize_args>(side);
    args.tensor = side(tensor);
    args.out = side(out);
    return lowbit_dequantize(side.context(), &args, error);
  };
}

Call convert(Trial& trial, const Packed& tensor, const Format& format, const Shape& shape) {
  const char* roomy = "int8:group=32,zeros=yes,scale=f32";
  const Packed out =
      trial.packed(is_built(roomy) ? parse_format(roomy) : format, shape.rows, shape.cols);
  return [=](Side& side, lowbit_error* error) {
    auto args = args_on<lowbit_convert_args>(side);
    args.tensor = side(tensor);
    args.out = side(out);
    args.requantize = 1;
    return lowbit_convert(side.context(), &args, error);
  };
}

// Calls then(weights) on the tensor, prepacked into `buffer` unless that has no bytes.
template <class Then>
lowbit_status with_prepacked(Side& side, const Packed& tensor, const Plain& buffer,
                             const lowbit_exec* exec, lowbit_error* error, Then then) {
  if (buffer.cols == 0) return then(side(tensor));
  const lowbit_prepack_args args = {sizeof args, side(tensor), side.at(buffer.offset),
                                    uint64_t(buffer.cols), exec};
  lowbit_tensor* packed = nullptr;
  const lowbit_status status = lowbit_prepack(side.context(), &args, &packed, error);
  const std::unique_ptr<lowbit_tensor> owner(packed);
  return status != LOWBIT_OK ? status : then(packed);
}

Plain prepack_buffer(Trial& trial, const Packed& tensor, bool wanted) {
  const Plain buffer = trial.plain(DType::kU8, 1, wanted ? 2 * total_bytes(tensor.layout) : 0);
  trial.ignore(buffer.offset, buffer.cols);
  return buffer;
}

Call embedding(Trial& trial, const Packed& table, const Shape& shape, bool stays_packed) {
  const Plain indices = trial.list(DType::kI64, some_rows(20, shape.rows, true));
  const Plain out = trial.plain(shape.dtype, indices.cols, shape.cols);
  const Packed packed_out = trial.packed(table.layout.format, indices.cols, shape.cols);
  const Plain buffer = prepack_buffer(trial, table, stays_packed && shape.dtype == DType::kF16);
  return [=](Side& side, lowbit_error* error) {
    return with_prepacked(side, table, buffer, nullptr, error, [&](const lowbit_tensor* rows) {
      auto args = args_on<lowbit_embedding_args>(side);
      args.table = rows;
      args.indices = side(indices);
      if (stays_packed) args.packed_out = side(packed_out);
      if (!stays_packed) args.out = side(out);
      return lowbit_embedding(side.context(), &args, error);
    });
  };
}

// The table, and then a narrow one for as many more features as the shape has rows of x, up to 17.
// With few features, the bags are long.
Call embedding_bag(Trial& trial, const Packed& table, const Shape& shape) {
  constexpr int64_t kBatch = 3;
  const bool has_narrow = is_built("fbgemm");
  const int64_t narrow_cols = has_narrow ? 24 : shape.cols;
  const Packed narrow =
      has_narrow ? trial.random(parse_format("fbgemm"), shape.rows, narrow_cols) : table;
  const int64_t count = 1 + min<int64_t>(shape.m, 17);
  std::vector<int64_t> starts = {0};
  for (int64_t bag = 0; bag < count * kBatch; ++bag)
    starts.push_back(starts.back() + (bag + 2) * 5 % 11 * (shape.m == 1 ? 15 : 1));
  const Plain offsets = trial.list(DType::kI64, starts);
  const Plain indices = trial.list(DType::kI32, some_rows(starts.back(), shape.rows, true));
  const Plain weights = trial.random(shape.dtype, 1, indices.cols);
  const Plain out = trial.plain(DType::kF32, kBatch, shape.cols + (count - 1) * narrow_cols);
  trial.allow(out, shape.m == 1 ? 1e-4F : 1e-5F);
  return [=](Side& side, lowbit_error* error) {
    std::vector<lowbit_feature> features(count, {side(narrow), {}, 0, 0, 0});
    features[0].table = side(table);
    auto args = args_on<lowbit_embedding_bag_args>(side);
    args.features = features.data();
    args.feature_count = count;
    args.indices = side(indices);
    args.offsets = side(offsets);
    args.pooling = int32_t(shape.dtype);  // any of the three will do
    if (args.pooling != LOWBIT_POOLING_MAX) args.weights = side(weights);
    args.out = side(out);
    return lowbit_embedding_bag(side.context(), &args, error);
  };
}

Call prepack(Trial& trial, const Packed& tensor, const Shape& shape) {
  const Plain buffer = prepack_buffer(trial, tensor, true);
  const Plain out = trial.plain(shape.dtype, shape.rows, shape.cols);
  return [=](Side& side, lowbit_error* error) {
    return with_prepacked(
        side, tensor, buffer, side.exec(), error, [&](const lowbit_tensor* packed) {
          const lowbit_dequantize_args args = {sizeof args, packed, side(out), nullptr};
          return lowbit_dequantize(side.context(), &args, error);
        });
  };
}

float product_tolerance(const Shape& shape) { return 5e-3F * std::sqrt(float(shape.cols)); }

// The first variant has float activations. The second rounds them, and the third, of FP8 alone,
// also has a 16-bit output and no bias, which is how a vendor's library writes it.
Call matmul(Trial& trial, const Packed& weights, const Shape& shape, int variant) {
  const bool is_fp8 = has_fp8_elements(weights.layout.format);
  if (variant == 2 && (!is_fp8 || shape.dtype == DType::kF32)) return {};
  const Plain x = trial.random(shape.dtype, shape.m, shape.cols);
  const Plain bias = trial.random(shape.dtype, 1, shape.rows);
  const Plain buffer = prepack_buffer(trial, weights, shape.dtype != DType::kF32);
  const Plain out = trial.plain(variant == 2 ? shape.dtype : DType::kF32, shape.m, shape.rows);
  trial.allow(out, (variant == 2 ? 3.0F : 1.0F) * product_tolerance(shape));
  return [=](Side& side, lowbit_error* error) {
    return with_prepacked(side, weights, buffer, nullptr, error, [&](const lowbit_tensor* packed) {
      auto args = args_on<lowbit_matmul_args>(side);
      args.x = side(x);
      args.weights = packed;
      if (shape.m != 3 && variant != 2) args.bias = side(bias);
      args.out = side(out);
      if (variant > 0) args.activations = is_fp8 ? LOWBIT_ACTIVATIONS_FP8 : LOWBIT_ACTIVATIONS_INT8;
      return lowbit_matmul(side.context(), &args, error);
    });
  };
}

// A token for each row of x, up to 20, and each chooses two of four experts.
Call grouped_matmul(Trial& trial, const Packed& stacked, const Shape& shape, bool rounds) {
  constexpr int64_t kExperts = 4;
  const bool is_fp8 = has_fp8_elements(stacked.layout.format);
  const Plain x = trial.random(shape.dtype, min<int64_t>(shape.m, 20), shape.cols);
  Plain ids = trial.list(DType::kI32, some_rows(2 * x.rows, kExperts, true));
  ids.rows = x.rows;
  ids.cols = 2;
  const Plain out = trial.plain(DType::kF32, 2 * x.rows, shape.rows / kExperts);
  trial.allow(out, product_tolerance(shape));
  return [=](Side& side, lowbit_error* error) {
    auto args = args_on<lowbit_grouped_matmul_args>(side);
    args.x = side(x);
    args.ids = side(ids);
    args.stacked = side(stacked);
    args.expert_count = kExperts;
    args.out = side(out);
    if (rounds) args.activations = is_fp8 ? LOWBIT_ACTIVATIONS_FP8 : LOWBIT_ACTIVATIONS_INT8;
    return lowbit_grouped_matmul(side.context(), &args, error);
  };
}

// Empty if the operation has no such variant, or none for this format.
Call call_for(std::string_view operation, Trial& trial, const Format& format, const Shape& shape,
              int variant, bool is_first_format) {
  const bool moves_rows = operation == "update" || operation == "packed_embedding";
  if (variant >= (operation == "matmul"           ? 3
                  : operation == "grouped_matmul" ? 2
                                                  : 1) ||
      (moves_rows && shares_parameters(lay_out(format, shape.rows, 0))))
    return {};
  if (operation == "quantize" || operation == "update")
    return quantize(trial, format, shape, moves_rows);
  if (operation == "calibrated" || operation == "factor") {
    // The reference is slow, so these take a few rows and columns of the first shape.
    const Shape small = {0, 4, 256, shape.dtype, shape.skew};
    const bool is_wanted = operation == "calibrated" ? &shape == kShapes : is_first_format;
    return is_wanted ? calibrated(trial, small, operation == "factor" ? nullptr : &format) : Call{};
  }
  const Packed tensor = trial.random(format, shape.rows, shape.cols);
  if (operation == "dequantize") return dequantize(trial, tensor, shape);
  if (operation == "convert") return convert(trial, tensor, format, shape);
  if (operation == "embedding_bag") return embedding_bag(trial, tensor, shape);
  if (operation == "prepack") return prepack(trial, tensor, shape);
  if (operation == "matmul") return matmul(trial, tensor, shape, variant);
  if (operation == "grouped_matmul") return grouped_matmul(trial, tensor, shape, variant > 0);
  return embedding(trial, tensor, shape, moves_rows);
}

}  // namespace

int64_t check_kernel(lowbit_context* context, lowbit_context* reference, const char* kernel) {
  const std::string_view operation(kernel, std::strcspn(kernel, "."));
  int64_t cases = 0;
  const std::vector<std::string> names = format_names();
  for (const std::string& name : names) {
    const Format format = parse_format(name.c_str());
    for (const Shape& shape : kShapes) {
      if (why_not_shape(format, shape.rows, shape.cols) != nullptr) continue;
      for (int variant = 0; variant < 3; ++variant) {
        try {
          Trial trial(reference, shape.skew);
          const Call call =
              call_for(operation, trial, format, shape, variant, name == names.front());
          if (call && trial.compare(context, kernel, call)) ++cases;
        } catch (const Failure& failure) {
          fail(failure.status, "%s, on %s [%lld, %lld]: %.300s", kernel, name.c_str(),
               ll(shape.rows), ll(shape.cols), failure.message);
        }
      }
    }
  }
  return cases;
}

}  // namespace lowbit::selftest
