// The records of the CPU's kernels. The shared loops in this folder are compiled once for each
// instruction set, into its namespace.
#pragma once

#include "kernels/kernel.h"

namespace lowbit {

namespace cpu {
extern const Kernel<PackedEmbeddingProblem> kPackedEmbedding;
extern const Kernel<PrepackProblem> kPrepackCopy;
extern const Kernel<PrepackProblem> kPrepackU4Tiles;
}  // namespace cpu

namespace avx2 {
extern const Kernel<QuantizeProblem> kQuantize;
extern const Kernel<UpdateProblem> kUpdate;
extern const Kernel<DequantizeProblem> kDequantize;
extern const Kernel<EmbeddingProblem> kEmbedding;
extern const Kernel<EmbeddingBagProblem> kEmbeddingBag;
extern const Kernel<MatmulProblem> kMatmulFloat;
extern const Kernel<MatmulProblem> kMatmulI8U4;
}  // namespace avx2

}  // namespace lowbit
