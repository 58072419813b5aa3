// The operands of each operation, as the entry points hand them to a kernel.
#pragma once

#include "kernels/codec/group.h"

namespace lowbit {

// Faults with the first row of a band that the format cannot hold.
struct QuantizeProblem {
  static constexpr const char* kOperation = "quantize";
  Dense x;
  Matrix out;
  QuantizeOptions options;
};

struct DequantizeProblem {
  static constexpr const char* kOperation = "dequantize";
  Matrix tensor;
  Dense out;
};

constexpr int64_t kPrunedRow = -1;

// Faults with the place of an index that names no row.
struct EmbeddingProblem {
  static constexpr const char* kOperation = "embedding";
  Matrix table;
  Dense indices;
  Dense out;
};

// The first three are numbered as in lowbit.h.
enum class Activations : int32_t { kFloat = 1, kInt8, kFp8, kAlreadyQuantized };

struct MatmulProblem {
  static constexpr const char* kOperation = "matmul";
  Activations activations;
  Dense x;             // unless already quantized
  Matrix x_quantized;  // if so
  QuantizeOptions fp8_options;
  Matrix weights;
  Dense bias;
  Dense out;

  LOWBIT_INLINE int64_t m() const { return out.rows; }
  LOWBIT_INLINE int64_t n() const { return out.cols; }
  LOWBIT_INLINE int64_t k() const { return weights.cols; }
};

struct PrepackProblem {
  static constexpr const char* kOperation = "prepack";
  Matrix source;
  Matrix target;
};

}  // namespace lowbit
