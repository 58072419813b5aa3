// The kernel of fp8_rows.h for AVX-512 BF16, which takes half as many multiply-adds. Two tables
// give the low and the high byte of each magnitude's bf16.
#include "kernels/cpu/matmul/fp8_rows.h"
#include "kernels/interface/cpu_records.h"

namespace lowbit::avx512_bf16 {
namespace {

using namespace avx512;
using namespace avx512::fp8_rows;

struct Tables {
  alignas(kVectorBytes) uint8_t low[128];
  alignas(kVectorBytes) uint8_t high[128];
};

// E4M3's NaN is left as a number, since the loop looks out for it.
constexpr Tables make_tables(const Fp8Type& type) {
  constexpr int kBf16FractionBits = 7;
  const int widening = kBf16FractionBits - type.fraction_bits;
  Tables tables = {};
  for (int code = 1; code < 128; ++code) {
    // A subnormal is doubled until it has its leading one.
    const int doublings = max(type.fraction_bits + 1 - int(std::bit_width(unsigned(code))), 0);
    int bits =
        (code << doublings << widening) + ((127 - type.bias - doublings) << kBf16FractionBits);
    if (type.has_infinity && code >> type.fraction_bits == 127 >> type.fraction_bits)
      bits |= 0x7F80;
    tables.low[code] = uint8_t(bits);
    tables.high[code] = uint8_t(bits >> 8);
  }
  return tables;
}

struct ViaBf16 {
  static constexpr int64_t kParts = 2;
  static constexpr bool kHasInfinity = true;

  static Cost cost(const MatmulProblem& p) {
    return {costs::kFp8Bf16Widening, kMr,
            costs::kFp8Bf16Row * (p.is_intel_avx512 ? costs::kSlowBf16Factor : 1)};
  }

  // Of each 16 columns, the first 8 or the last 8.
  template <Elements Type>
  LOWBIT_INLINE static F32 widen(U8 bytes, int64_t which) {
    static constexpr Tables kTables = make_tables(fp8_type(Type));
    const auto in = [bytes](const uint8_t* table) {
      return U8(_mm512_permutex2var_epi8(load<__m512i>(table), __m512i(bytes),
                                         load<__m512i>(table + 64)));
    };
    const auto low = __m512i(in(kTables.low));
    const auto high = __m512i(in(kTables.high) | (bytes & 0x80));
    return F32(which == 0 ? _mm512_unpacklo_epi8(low, high) : _mm512_unpackhi_epi8(low, high));
  }

  LOWBIT_INLINE static F32 multiply_add(F32 weights, F32 x, F32 sums) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(weights), "vm"(x));
    return sums;
  }

  LOWBIT_INLINE static double shortfall(const Fp8Type& /*type*/) { return 1; }

  static double pack_row(const MatmulProblem& p, int64_t m, float* packed) {
    const Bf16Row row(p, m);
    for_each_span(p, row, [packed](int64_t col, const float* values) {
      for (int64_t i = 0; i < kVectorBytes / kLanes; ++i) {
        const __m256i halves = _mm512_cvtepi32_epi16(__m512i(load<U32>(values + i * kLanes) >> 16));
        store(packed + col / 2 + 4 * i, _mm256_castsi256_si128(halves));
        store(packed + col / 2 + kLanes + 4 * i, _mm256_extracti128_si256(halves, 1));
      }
    });
    return row.scale();
  }
};

const char* why_not_bf16(const MatmulProblem& p) {
  return has_bf16_x(p) ? why_not<ViaBf16>(p) : kNotBf16;
}

}  // namespace

constinit const Kernel<MatmulProblem> kMatmulBf16Rows = {.name = "matmul.bf16_rows.avx512_bf16",
                                                         .needs = kAvx512 | kBf16 | kVbmi,
                                                         .why_not = why_not_bf16,
                                                         .schedule = schedule<ViaBf16>,
                                                         .prepare = prepare<ViaBf16>,
                                                         .run = run<ViaBf16>,
                                                         .order = SumOrder::kBf16Lanes,
                                                         .round_row = round_row};

}  // namespace lowbit::avx512_bf16
