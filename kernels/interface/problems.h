// The operands of each operation, as the entry points hand them to a kernel.
#pragma once

#include "kernels/formats/fit/options.h"
#include "kernels/interface/lookup.h"

namespace lowbit {

// Faults with the first row of a band that the format cannot hold.
struct QuantizeProblem {
  static constexpr const char* kOperation = "quantize";
  Dense x;
  Matrix out;
  QuantizeOptions options;
};

// Faults with the first row of a band that the target cannot hold exactly or, with `requantizes`,
// at all.
struct ConvertProblem {
  static constexpr const char* kOperation = "convert";
  Matrix source;
  Matrix out;
  bool requantizes;
  QuantizeOptions options;
};

// Quantize, with statistics of the inputs that the rows will multiply. It faults as quantize does.
struct CalibratedProblem {
  static constexpr const char* kOperation = "calibrated";
  QuantizeProblem plain;
  Dense importance;  // absent if there is a factor
  bool has_factor;
  uint8_t* factor;  // see drivers/calibrated/factor.h
};

// One step of drivers/calibrated/factoring.h. H is finite, and its diagonal is not negative. Faults
// with a column at which H shows that it is not positive semidefinite.
struct FactorProblem {
  static constexpr const char* kOperation = "factor";
  Dense hessian;
  uint8_t* out;
  double damping;  // the share of itself that is added to a diagonal entry
  int64_t step;
};

struct DequantizeProblem {
  static constexpr const char* kOperation = "dequantize";
  Matrix tensor;
  Dense out;
};

// Faults with the place of an index that names no row, or of a row of x that cannot be held. It
// writes nothing to the table unless all is well.
struct UpdateProblem {
  static constexpr const char* kOperation = "update";
  QuantizeProblem staged;  // its output is laid out for the workspace, and has no data yet
  Dense rows;
  Matrix table;
};

// This and the next two fault with the place of a bad index. They refer to their operands because
// copying them would be a good part of the cost of looking up one row.
struct EmbeddingProblem {
  static constexpr const char* kOperation = "embedding";
  const Lookup& lookup;
  const Dense& out;
};

struct PackedEmbeddingProblem {
  static constexpr const char* kOperation = "packed_embedding";
  const Lookup& lookup;
  const Matrix& out;
};

enum class Pooling : int32_t { kSum = 1, kMean, kMax };  // numbered as in lowbit.h

struct EmbeddingBagProblem {
  static constexpr const char* kOperation = "embedding_bag";
  const Lookup& lookup;
  Pooling pooling;
  Dense weights;
  Dense out;

  // Roughly: it takes the features to have equal shares of the indices.
  LOWBIT_INLINE double values_touched() const {
    return (double(lookup.indices.cols) / double(lookup.feature_count) + double(out.rows)) *
           double(out.cols);
  }
};

// The first three are numbered as in lowbit.h.
enum class Activations : int32_t { kFloat = 1, kInt8, kFp8, kAlreadyQuantized };

struct Gemm;

// How a processor best reads one long stream from memory.
enum class Prefetching {
  kInOrder,
  // It reaches its limit unasked, and for one row of x, asking only disturbs that: on a Zen 4, by
  // up to a quarter.
  kByItself,
  // It keeps only so many lines of a page in flight. A Sapphire Rapids core reads 1.5 times
  // as fast when it is asked for several pages at once.
  kAcrossPages,
};

struct MatmulProblem {
  static constexpr const char* kOperation = "matmul";
  Activations activations;
  Dense x;             // unless already quantized
  Matrix x_quantized;  // if so, or if x_is_rounded
  bool x_is_rounded;   // a record's round_row() has done to x what `activations` says
  Format fp8_format;   // what x is rounded to, if to FP8
  QuantizeOptions fp8_options;
  Matrix weights;
  Dense bias;
  Dense out;
  bool batch_invariant;
  Prefetching prefetching;
  // On Intel's AVX-512, bf16 multiplies no faster than f32, and a dot product that loads its own x
  // runs below the peak rate.
  bool is_intel_avx512;
  const Gemm* gemm;  // oneDNN's product, or null with the reason below
  const char* why_no_gemm;
  // These two are for one expert of a grouped product, and only on a CPU. Row m of the product goes
  // to row out_rows[m] of `out`. The weights may start with rows of the expert before, whose
  // results are dropped.
  const int64_t* out_rows;
  int64_t dropped_rows;
  int64_t most_dropped_rows;  // of any expert, since one choice of kernel serves them all

  LOWBIT_INLINE int64_t m() const { return out.rows; }
  LOWBIT_INLINE int64_t n() const { return dropped_rows + out.cols; }
  LOWBIT_INLINE int64_t k() const { return weights.cols; }
  LOWBIT_INLINE bool reads_x_quantized() const {
    return x_is_rounded || activations == Activations::kAlreadyQuantized;
  }
  LOWBIT_INLINE int64_t out_row(int64_t m) const { return out_rows != nullptr ? out_rows[m] : m; }
};

// A GPU has kernels for this. A CPU runs matmul's, through runtime/grouped.h.
struct GroupedProblem {
  static constexpr const char* kOperation = "grouped_matmul";
  // Its x, bias and out are the whole call's. Its weights are the first tensor.
  MatmulProblem whole;
  Dense ids;
  int64_t experts;
  // Null if the experts are stacked in whole.weights.
  const Matrix& (*read_expert)(const void* tensors, int64_t expert);
  const void* tensors;

  // A slot is one of a token's choices, and has a row of the output.
  LOWBIT_INLINE int64_t slots() const { return whole.out.rows; }
};

struct PrepackProblem {
  static constexpr const char* kOperation = "prepack";
  Matrix source;
  Matrix target;
};

}  // namespace lowbit
