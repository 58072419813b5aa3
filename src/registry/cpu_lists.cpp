#include "src/registry/cpu_lists.h"

#include "kernels/interface/cpu_records.h"
#include "kernels/reference/kernels.h"

#ifdef LOWBIT_HAS_AVX2
#define LOWBIT_AVX2(kernel) &avx2::kernel,
#else
#define LOWBIT_AVX2(kernel)
#endif
#ifdef LOWBIT_HAS_AVX_VNNI
#define LOWBIT_AVX_VNNI(kernel) &avx_vnni::kernel,
#else
#define LOWBIT_AVX_VNNI(kernel)
#endif
#ifdef LOWBIT_HAS_AVX512
#define LOWBIT_AVX512(kernel) &avx512::kernel,
#else
#define LOWBIT_AVX512(kernel)
#endif
#ifdef LOWBIT_HAS_AVX512_VNNI
#define LOWBIT_AVX512_VNNI(kernel) &avx512_vnni::kernel,
#else
#define LOWBIT_AVX512_VNNI(kernel)
#endif
#ifdef LOWBIT_HAS_AVX512_BF16
#define LOWBIT_AVX512_BF16(kernel) &avx512_bf16::kernel,
#else
#define LOWBIT_AVX512_BF16(kernel)
#endif
#ifdef LOWBIT_HAS_AMX
#define LOWBIT_AMX(kernel) &amx::kernel,
#else
#define LOWBIT_AMX(kernel)
#endif
#ifdef LOWBIT_HAS_NEON
#define LOWBIT_NEON(kernel) &neon::kernel,
#else
#define LOWBIT_NEON(kernel)
#endif
#ifdef LOWBIT_HAS_DOTPROD
#define LOWBIT_DOTPROD(kernel) &dotprod::kernel,
#else
#define LOWBIT_DOTPROD(kernel)
#endif
#ifdef LOWBIT_HAS_I8MM
#define LOWBIT_I8MM(kernel) &i8mm::kernel,
#else
#define LOWBIT_I8MM(kernel)
#endif

// The widest first, since that wins a tie.
#define LOWBIT_EACH_ISA(kernel) LOWBIT_AVX512(kernel) LOWBIT_AVX2(kernel) LOWBIT_NEON(kernel)
#define LOWBIT_EACH_DOT(kernel) \
  LOWBIT_AVX512_VNNI(kernel)    \
  LOWBIT_AVX_VNNI(kernel) LOWBIT_AVX2(kernel) LOWBIT_DOTPROD(kernel) LOWBIT_NEON(kernel)
#define LOWBIT_EACH_PANEL_DOT(kernel) LOWBIT_EACH_DOT(kernel) LOWBIT_AVX512(kernel)

namespace lowbit {
namespace {

// clang-format off
constexpr const Kernel<QuantizeProblem>* kQuantize[] = {
    LOWBIT_EACH_ISA(kQuantize) &reference::kQuantize};
constexpr const Kernel<UpdateProblem>* kUpdate[] = {
    LOWBIT_EACH_ISA(kUpdate) &reference::kUpdate};
constexpr const Kernel<DequantizeProblem>* kDequantize[] = {
    LOWBIT_EACH_ISA(kDequantize) &reference::kDequantize};
constexpr const Kernel<EmbeddingProblem>* kEmbedding[] = {
    LOWBIT_EACH_ISA(kEmbedding) &reference::kEmbedding};
constexpr const Kernel<PackedEmbeddingProblem>* kPackedEmbedding[] = {
    LOWBIT_EACH_ISA(kPackedTiles) &cpu::kPackedEmbedding};
constexpr const Kernel<EmbeddingBagProblem>* kEmbeddingBag[] = {
    LOWBIT_EACH_ISA(kEmbeddingBagSubnormal) LOWBIT_EACH_ISA(kEmbeddingBag)
    LOWBIT_AVX512(kEmbeddingBagByVnnisName) &reference::kEmbeddingBag};
constexpr const Kernel<MatmulProblem>* kMatmul[] = {
    LOWBIT_EACH_PANEL_DOT(kMatmulI8Blocks)
    LOWBIT_AMX(kMatmulI8BlocksStaged)
    LOWBIT_EACH_PANEL_DOT(kMatmulI8BlocksStaged)
    LOWBIT_EACH_PANEL_DOT(kMatmulI8Tiles)
    LOWBIT_AMX(kMatmulI8Staged)
    LOWBIT_I8MM(kMatmulI8Staged)
    LOWBIT_EACH_PANEL_DOT(kMatmulI8Staged)
    LOWBIT_AVX2(kMatmulI8Winograd)
    LOWBIT_EACH_DOT(kMatmulI8Rows)
    LOWBIT_EACH_ISA(kMatmulI8Columns)
    LOWBIT_AMX(kMatmulBf16Rows)
    LOWBIT_AVX512_BF16(kMatmulBf16Rows)
    LOWBIT_AMX(kMatmulBf16Staged)
    LOWBIT_AVX512_BF16(kMatmulBf16Staged)
    LOWBIT_EACH_ISA(kMatmulF32Narrow)
    LOWBIT_EACH_ISA(kMatmulF32Tiles)
    LOWBIT_EACH_ISA(kMatmulF32Staged)
    LOWBIT_EACH_ISA(kMatmulF32Panels)
    LOWBIT_EACH_ISA(kMatmulFp8Rows)
    LOWBIT_EACH_ISA(kMatmulFp8Bits)
    LOWBIT_EACH_ISA(kMatmulOneDnn)
    &reference::kMatmul};
constexpr const Kernel<PrepackProblem>* kPrepack[] = {
    LOWBIT_EACH_ISA(kPrepackTiles) &cpu::kPrepackCopy};
constexpr const Kernel<ConvertProblem>* kConvert[] = {
    LOWBIT_EACH_ISA(kConvert) &reference::kConvert};
constexpr const Kernel<CalibratedProblem>* kCalibrated[] = {
    LOWBIT_EACH_ISA(kCalibrated) &reference::kCalibrated};
constexpr const Kernel<FactorProblem>* kFactor[] = {
    LOWBIT_EACH_ISA(kFactor) &reference::kFactor};
// clang-format on

constexpr KernelLists kLists = {{kQuantize,
                                 kUpdate,
                                 kDequantize,
                                 kEmbedding,
                                 kPackedEmbedding,
                                 kEmbeddingBag,
                                 kMatmul,
                                 kPrepack,
                                 kConvert,
                                 {},
                                 kCalibrated,
                                 kFactor}};

}  // namespace

const KernelLists& cpu_kernels() { return kLists; }

IsaMask compiled_isas() {
  // Whether or not a kernel needs these, they change what some do.
  IsaMask all = kBf16 | kAmx | kAmdAvx512 | kIntelAvx512;
  kLists.for_each([&](const auto& kernel) { all |= kernel.needs; });
  return all;
}

}  // namespace lowbit
