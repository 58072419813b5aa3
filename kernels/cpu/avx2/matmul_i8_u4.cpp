// int8 activations x prepacked 4-bit weights. One 32-byte load is a tile of 8 rows x 8 columns:
//
//   32-bit lane   |  row 0      |  row 1      | ... |  row 7      |
//   low nibbles   | k0 k2 k4 k6 | k0 k2 k4 k6 |     | k0 k2 k4 k6 |  times x's even columns
//   high nibbles  | k1 k3 k5 k7 | k1 k3 k5 k7 |     | k1 k3 k5 k7 |  times x's odd columns
//
// A lane belongs to one output from the first load to the store, so there is no horizontal sum.
// Codes stay unsigned, as vpmaddubsw needs, and zero * sum(x) is taken off once per step of 32
// columns. In a step each int16 gathers 16 products of at most 15 * 127, or 30480 in all, so
// nothing saturates. Then it is widened, and scaled in f32.
//
// A microkernel takes 4 rows of x and 2 panels, so each broadcast of x serves two multiplies and
// each unpacked tile four. Every shape sums a given output in the same order.
#include "kernels/codec/u4_tiles.h"
#include "kernels/cpu/codecs/codes.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/matmul_parts.h"

namespace lowbit::avx2 {
namespace {

constexpr int64_t kTileM = 4;
constexpr int64_t kTilePanels = 2;
constexpr int64_t kTileN = kTilePanels * kPanelRows;
constexpr int64_t kStepTiles = kTileStepCols / kTileCols;
constexpr int64_t kStepBytes = kStepTiles * kTileBytes;
constexpr int64_t kPrefetchSteps = 8;
constexpr int64_t kBlockBytes = 128 << 10;  // weights that stay in L2 while all of x passes
static_assert(kTileStepCols == kInt8Block);

// One row of x over one step. The workspace holds them by tile of rows, then step, then row.
struct StepOfX {
  int32_t quads[2 * kStepTiles];  // for each tile, its even columns and then its odd ones
  // Two int16: minus the sum of the codes that meet in a lane's low half, and in its high half.
  // Weights without zero points all have the zero 8, and then that is multiplied in already.
  int32_t sums;
  float scale;
};

int64_t step_count(const MatmulProblem& p) { return ceil_div(p.k(), kTileStepCols); }

StepOfX make_step(const float* values, int8_t zero) {
  const Int8Block block = round_to_int8(values);
  uint8_t in_order[kVectorBytes];
  store_packed(in_order, U8(pack_each_signed([&](int v) { return block.codes[v]; })));
  const auto bytes = load<__m256i>(in_order);
  constexpr uint8_t kEvenThenOdd[16] = {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
  const __m256i quads =
      _mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(load<__m128i>(kEvenThenOdd)));

  const __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(zero), quads);
  __m128i sums = _mm_add_epi16(low_half(pairs), high_half(pairs));
  sums = _mm_add_epi16(sums, _mm_unpackhi_epi64(sums, sums));
  sums = _mm_add_epi16(sums, _mm_shuffle_epi32(sums, 1));

  StepOfX step;
  store(step.quads, quads);
  step.sums = _mm_cvtsi128_si32(_mm_sub_epi16(_mm_setzero_si128(), sums));
  step.scale = block.scale;
  return step;
}

int64_t prepare(const MatmulProblem& p, uint8_t* workspace, int64_t begin, int64_t end) {
  const int8_t zero = p.weights.format.has_zeros ? 1 : 8;
  alignas(kVectorBytes) float values[kChunk];
  for (int64_t m = begin; m < end; ++m) {
    const int64_t top = m / kTileM * kTileM;
    const int64_t rows = min(kTileM, p.m() - top);
    StepOfX* steps = reinterpret_cast<StepOfX*>(workspace) + top * step_count(p) + (m - top);
    for (int64_t col = 0; col < p.k(); col += kChunk) {
      const int64_t count = min(kChunk, p.k() - col);
      widen_to_int8_blocks(p.x, m, col, count, values);
      for (int64_t i = 0; i < count; i += kTileStepCols) {
        steps[(col + i) / kTileStepCols * rows] = make_step(values + i, zero);
      }
    }
  }
  return kNoFault;
}

LOWBIT_INLINE I16 multiply_bytes(U8 codes, I32 x) {
  return I16(_mm256_maddubs_epi16(__m256i(codes), __m256i(x)));
}

// Adds one step's products to `pairs`.
template <int64_t Rows>
LOWBIT_INLINE void multiply_step(const uint8_t* const (&tiles)[kTilePanels], int64_t offset,
                                 const StepOfX* x, I16 (&pairs)[Rows][kTilePanels]) {
#pragma GCC unroll 8
  for (int64_t quad = 0; quad < 2 * kStepTiles; ++quad) {
    U8 codes[kTilePanels];
    for (int64_t j = 0; j < kTilePanels; ++j) {
      const auto tile = load<U16>(tiles[j] + offset + quad / 2 * kTileBytes);
      codes[j] = U8(quad % 2 == 0 ? tile : tile >> 4) & 0x0F;
    }
#pragma GCC unroll 4
    for (int64_t m = 0; m < Rows; ++m) {
      const I32 values = splat(x[m].quads[quad]);
      for (int64_t j = 0; j < kTilePanels; ++j) {
        pairs[m][j] = in_register(pairs[m][j] + multiply_bytes(codes[j], values));
      }
    }
  }
}

template <int64_t Rows, bool HasZeros, DType ScaleType>
void multiply_tile(const MatmulProblem& p, const StepOfX* x, int64_t top_m, int64_t top_n) {
  constexpr int64_t kScaleBytes = kPanelRows * size_of(ScaleType);
  const Matrix& w = p.weights;
  // Where the last panel has no partner it stands in for one, and that half is not written.
  const int64_t panels[] = {top_n / kPanelRows, min(top_n / kPanelRows + 1, w.data.rows - 1)};
  const uint8_t* const tiles[] = {w.data.row(panels[0]), w.data.row(panels[1])};
  const uint8_t* const scales[] = {w.scales.row(panels[0]), w.scales.row(panels[1])};
  const uint8_t* const zeros[] = {w.zeros.row(panels[0]), w.zeros.row(panels[1])};
  const int64_t steps = step_count(p);
  const int64_t group_steps = ceil_div(w.group_cols, kTileStepCols);

  F32 sums[Rows][kTilePanels] = {};
  int64_t group = 0;
  int64_t group_end = group_steps;
  for (int64_t step = 0; step < steps; ++step, x += Rows) {
    // Near its end, a panel fetches the start of the one that will take its place.
    const int64_t ahead = step + kPrefetchSteps + (step + kPrefetchSteps < steps ? 0 : steps);
    for (const uint8_t* panel : tiles) prefetch(panel, ahead * kStepBytes, kStepBytes);

    I16 pairs[Rows][kTilePanels];
    for (int64_t m = 0; m < Rows; ++m) {
      for (I16& pair : pairs[m]) pair = HasZeros ? I16{} : I16(splat(x[m].sums));
    }
    multiply_step(tiles, step * kStepBytes, x, pairs);

    for (int64_t j = 0; j < kTilePanels; ++j) {
      prefetch(scales[j], (group + 4 * kPrefetchSteps) * kScaleBytes);
      const F32 scale = load_vector(ScaleType, scales[j] + group * kScaleBytes);
      I32 zero = {};
      if constexpr (HasZeros) zero = widen_u8(zeros[j] + group * kPanelRows);
#pragma GCC unroll 4
      for (int64_t m = 0; m < Rows; ++m) {
        I32 exact = multiply_pairs(pairs[m][j], I16{} + 1);
        if constexpr (HasZeros) {
          exact += multiply_pairs(I16(zero | (zero << 16)), I16(splat(x[m].sums)));
        }
        sums[m][j] = fma(to_float(exact), scale * x[m].scale, sums[m][j]);
      }
    }
    if (step + 1 == group_end) {
      ++group;
      group_end += group_steps;
    }
  }

  for (int64_t m = 0; m < Rows; ++m) {
    alignas(kVectorBytes) float row[kTileN];
    for (int64_t j = 0; j < kTilePanels; ++j) store(row + j * kPanelRows, sums[m][j]);
    write_sums(p, top_m + m, top_n, min(kTileN, p.n() - top_n), row);
  }
}

using Microkernel = void (*)(const MatmulProblem&, const StepOfX*, int64_t, int64_t);

template <bool HasZeros, DType ScaleType>
constexpr Microkernel kMicrokernels[kTileM] = {
    multiply_tile<1, HasZeros, ScaleType>, multiply_tile<2, HasZeros, ScaleType>,
    multiply_tile<3, HasZeros, ScaleType>, multiply_tile<4, HasZeros, ScaleType>};

// An item is kTileN weight rows.
int64_t run(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end) {
  const Format& format = p.weights.format;
  const Microkernel* microkernels =
      with_float_type(format.scale_dtype, [&]<DType Type>(DTypeTag<Type>) {
        return format.has_zeros ? kMicrokernels<true, Type> : kMicrokernels<false, Type>;
      });
  const int64_t block = ceil_div(kBlockBytes, kTilePanels * p.weights.data.row_bytes);
  for (int64_t first = begin; first < end; first += block) {
    for (int64_t m = 0; m < p.m(); m += kTileM) {
      const StepOfX* x = reinterpret_cast<const StepOfX*>(workspace) + m * step_count(p);
      for (int64_t item = first; item < min(first + block, end); ++item) {
        microkernels[min(kTileM, p.m() - m) - 1](p, x, m, item * kTileN);
      }
    }
  }
  return kNoFault;
}

const char* why_not(const MatmulProblem& p) {
  if (p.weights.layout != Layout::kU4Tiles) return "weights are not prepacked as 4-bit tiles";
  if (p.activations != Activations::kInt8) return "activations are not int8";
  return nullptr;
}

Schedule schedule(const MatmulProblem& p) {
  if (p.m() == 0) return {};
  const double weights = double(p.n()) * double(p.k());
  return {.run = {ceil_div(p.n(), kTileN),
                  weights * (0.02 + 0.02 * double(p.m())) + element_count(p.out)},
          .prepare = {p.m(), 0.5 * double(p.m()) * double(p.k())},
          .workspace_bytes = p.m() * step_count(p) * int64_t{sizeof(StepOfX)}};
}

}  // namespace

constinit const Kernel<MatmulProblem> kMatmulI8U4 = {.name = "matmul.i8_u4.avx2",
                                                     .needs = kIsaFeatures,
                                                     .why_not = why_not,
                                                     .schedule = schedule,
                                                     .prepare = prepare,
                                                     .run = run};

}  // namespace lowbit::avx2
