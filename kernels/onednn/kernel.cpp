// Large batches through oneDNN, which has kernels for AMX and AVX-512 BF16.
//
// An item is 128 weight rows, decoded whole and given to one single-threaded product, so the
// result does not depend on the number of threads. Where rows have one scale and both sides'
// elements fit bf16 exactly, the product is of those elements, in bf16 if the processor has it, and
// the scales come after. Anything else is multiplied in f32.
//
// oneDNN allocates, and so does this kernel. It is never offered a call that forbids that.
#include <new>

#include "kernels/cpu/codecs/chunk_codec.h"
#include "kernels/cpu/matmul/driver.h"
#include "kernels/cpu/matmul/pack/activations.h"
#include "kernels/formats/elements/element.h"
#include "kernels/formats/param_places.h"
#include "kernels/interface/cpu_records.h"
#include "kernels/onednn/gemm.h"

namespace lowbit::LOWBIT_ISA {
namespace {

constexpr int64_t kItemRows = 128;
constexpr int64_t kMostM = 512;

// Whether an element, less its zero point, is always exact in bf16, and has a float scale.
bool has_bf16_elements(const Format& format) {
  const bool has_small_integers =
      kind_of(format.elements) == ElementKind::kInteger &&
      (format.offsets == Offsets::kNone || format.offsets == Offsets::kCodeZero);
  return (has_fp8_elements(format) || has_small_integers) && format.scales == Scales::kFloat &&
         format.param_place == ParamPlace::kPlanes;
}

bool has_exact_elements(const MatmulProblem& p) {
  const Matrix& weights = p.weights;
  return has_bf16_elements(weights.format) && weights.groups == 1 && weights.group_rows == 1 &&
         has_bf16_x(p);
}

DType element_type(const MatmulProblem& p) {
  return has_exact_elements(p) && p.gemm->has_bf16 ? DType::kBF16 : DType::kF32;
}

// The workspace holds a scale for each row of x, and then the rows.
int64_t scales_bytes(const MatmulProblem& p) {
  return round_up(p.m() * int64_t{sizeof(float)}, kCacheLine);
}

template <class Read>
void fill_row(const MatmulProblem& p, uint8_t* rows, int64_t row, Read read) {
  const DType type = element_type(p);
  alignas(kVectorBytes) float values[kChunk] = {};
  for (int64_t col = 0; col < p.k(); col += kChunk) {
    const int64_t count = min(kChunk, p.k() - col);
    read(col, count, values);
    narrow_floats(values, count, type, rows + (row * p.k() + col) * size_of(type));
  }
}

int64_t prepare(const MatmulProblem& p, uint8_t* workspace, int64_t begin, int64_t end) {
  for (int64_t m = begin; m < end; ++m) {
    const auto fill = [&](const auto& row, float scale) {
      store_float(DType::kF32, workspace, m, scale);
      fill_row(p, workspace + scales_bytes(p), m,
               [&](int64_t col, int64_t count, float* values) { row.read(col, count, values); });
    };
    if (has_exact_elements(p)) {
      const Bf16Row row(p, m);
      fill(row, row.scale());
    } else {
      fill(FloatRow(p, m), 1);
    }
  }
  return kNoFault;
}

// A chunk of a row that has one group, without its scale. Whole vectors are written.
void read_elements(const Matrix& weights, int64_t row, int64_t col, int64_t count, float* values) {
  if (!is_tiled(weights)) {
    const Matrix unscaled = with_unit_scales(weights);
    return chunk_codec(unscaled).decode(unscaled, row, col, count, values);
  }
  alignas(kVectorBytes) uint8_t codes[kChunk + kSlack];
  chunk_codec(weights).unpack(weights, row, col, count, codes);
  const float of_code_0 = element_of(weights.format, 0) - affine_at(weights, row, 0).zero;
  const float per_code = element_of(weights.format, 1) - element_of(weights.format, 0);
  for (int64_t i = 0; i < count; i += kLanes) {
    store(values + i, to_float(widen_u8(codes + i)) * per_code + of_code_0);
  }
}

bool multiply_item(const MatmulProblem& p, const uint8_t* workspace, int64_t top, float* sums,
                   uint8_t* decoded) {
  const int64_t rows = min(kItemRows, p.n() - top);
  const bool unscaled = has_exact_elements(p);
  float scales[kItemRows];
  for (int64_t j = 0; j < rows; ++j) {
    scales[j] = unscaled ? affine_at(p.weights, top + j, 0).scale : 1;
    fill_row(p, decoded, j, [&](int64_t col, int64_t count, float* values) {
      if (unscaled) return read_elements(p.weights, top + j, col, count, values);
      chunk_codec(p.weights).decode(p.weights, top + j, col, count, values);
    });
  }
  const DType type = element_type(p);
  for (int64_t top_m = 0; top_m < p.m(); top_m += kMostM) {
    const int64_t count = min(kMostM, p.m() - top_m);
    const uint8_t* x = workspace + scales_bytes(p) + top_m * p.k() * size_of(type);
    if (!p.gemm->multiply({type == DType::kBF16, count, rows, p.k(), x, decoded, sums}))
      return false;
    for (int64_t m = 0; m < count; ++m) {
      const float x_scale = load_float(DType::kF32, workspace, top_m + m);
      alignas(kVectorBytes) float row[kItemRows] = {};
      for (int64_t j = 0; j < rows; ++j) row[j] = sums[m * rows + j] * scales[j] * x_scale;
      write_sums(p, top_m + m, top, rows, row);
    }
  }
  return true;
}

// Faults with the first weight row of an item that oneDNN, or memory, failed on.
int64_t run(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end) {
  const int64_t sum_count = min(kMostM, p.m()) * kItemRows;
  const int64_t bytes = (sum_count + min(kItemRows, p.n()) * p.k()) * int64_t{sizeof(float)};
  auto* sums =
      static_cast<float*>(operator new (bytes, std::align_val_t{kCacheLine}, std::nothrow));
  int64_t item = begin;
  while (sums != nullptr && item < end &&
         multiply_item(p, workspace, item * kItemRows, sums,
                       reinterpret_cast<uint8_t*>(sums + sum_count))) {
    ++item;
  }
  operator delete (sums, std::align_val_t{kCacheLine});
  return item == end ? kNoFault : item * kItemRows;
}

const char* why_not(const MatmulProblem& p) {
  if (p.gemm == nullptr) return p.why_no_gemm;
  return p.k() == 0 ? "the rows have no columns" : nullptr;
}

// In f32 it is no faster than the other kernels, so only a tuning table picks that.
//
// A caller may query the workspace and then pass one, and is then given another kernel. So this
// asks for as much as any kernel takes for a column of x, which is more than it needs itself.
Schedule schedule(const MatmulProblem& p) {
  const double bf16_row = p.gemm->has_amx ? costs::kOneDnnAmxRow : costs::kOneDnnBf16Row;
  const Cost cost = element_type(p) == DType::kBF16
                        ? Cost{costs::kOneDnnBf16Decoding, kMostM, bf16_row}
                        : Cost{costs::kOneDnnF32Decoding, kMostM, costs::kOneDnnF32Row};
  constexpr int64_t kMostBytesForAColumn = 10;
  const int64_t row_bytes = round_up(p.k(), 2 * kChunk) * kMostBytesForAColumn + 2 * kCacheLine;
  Schedule schedule = schedule_panels(p, cost, row_bytes);
  schedule.run.items = ceil_div(schedule.run.items * kPanelRows, kItemRows);
  return schedule;
}

}  // namespace

constinit const Kernel<MatmulProblem> kMatmulOneDnn = {.name = "matmul.onednn." LOWBIT_ISA_NAME,
                                                       .needs = kIsaMask,
                                                       .why_not = why_not,
                                                       .schedule = schedule,
                                                       .prepare = prepare,
                                                       .run = run};

}  // namespace lowbit::LOWBIT_ISA
