#include "src/registry/cpu_lists.h"

#include "kernels/cpu/kernels.h"
#include "kernels/reference/kernels.h"

#ifdef LOWBIT_HAS_AVX2
#define LOWBIT_EACH_ISA(kernel) &avx2::kernel,
#else
#define LOWBIT_EACH_ISA(kernel)
#endif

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
    &cpu::kPackedEmbedding};
constexpr const Kernel<EmbeddingBagProblem>* kEmbeddingBag[] = {
    LOWBIT_EACH_ISA(kEmbeddingBag) &reference::kEmbeddingBag};
constexpr const Kernel<MatmulProblem>* kMatmul[] = {
    LOWBIT_EACH_ISA(kMatmulI8Tiles)
    LOWBIT_EACH_ISA(kMatmulI8Staged)
    LOWBIT_EACH_ISA(kMatmulI8Nibbles)
    LOWBIT_EACH_ISA(kMatmulF32Tiles)
    LOWBIT_EACH_ISA(kMatmulF32Staged)
    LOWBIT_EACH_ISA(kMatmulF32Panels)
    LOWBIT_EACH_ISA(kMatmulFp8Rows)
    LOWBIT_EACH_ISA(kMatmulFp8Bits)
    LOWBIT_EACH_ISA(kMatmulOneDnn)
    &reference::kMatmul};
constexpr const Kernel<PrepackProblem>* kPrepack[] = {
    LOWBIT_EACH_ISA(kPrepackTiles) &cpu::kPrepackCopy};
// clang-format on

constexpr KernelLists kLists = {{kQuantize, kUpdate, kDequantize, kEmbedding, kPackedEmbedding,
                                 kEmbeddingBag, kMatmul, kPrepack}};

}  // namespace

const KernelLists& cpu_kernels() { return kLists; }

}  // namespace lowbit
