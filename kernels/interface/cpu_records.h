// The records of the CPU's kernels. Those of kernels/cpu are compiled once for each instruction
// set, into its namespace.
#pragma once

#include "kernels/interface/kernel.h"

namespace lowbit {

namespace cpu {
extern const Kernel<PackedEmbeddingProblem> kPackedEmbedding;
extern const Kernel<PrepackProblem> kPrepackCopy;
}  // namespace cpu

#define LOWBIT_INT8_PANEL_RECORDS                     \
  extern const Kernel<MatmulProblem> kMatmulI8Tiles;  \
  extern const Kernel<MatmulProblem> kMatmulI8Staged; \
  extern const Kernel<MatmulProblem> kMatmulI8Blocks; \
  extern const Kernel<MatmulProblem> kMatmulI8BlocksStaged;

#define LOWBIT_INT8_RECORDS \
  LOWBIT_INT8_PANEL_RECORDS extern const Kernel<MatmulProblem> kMatmulI8Rows;

#define LOWBIT_ISA_RECORDS                                         \
  extern const Kernel<QuantizeProblem> kQuantize;                  \
  extern const Kernel<UpdateProblem> kUpdate;                      \
  extern const Kernel<ConvertProblem> kConvert;                    \
  extern const Kernel<CalibratedProblem> kCalibrated;              \
  extern const Kernel<FactorProblem> kFactor;                      \
  extern const Kernel<DequantizeProblem> kDequantize;              \
  extern const Kernel<EmbeddingProblem> kEmbedding;                \
  extern const Kernel<EmbeddingBagProblem> kEmbeddingBag;          \
  extern const Kernel<EmbeddingBagProblem> kEmbeddingBagSubnormal; \
  extern const Kernel<PackedEmbeddingProblem> kPackedTiles;        \
  extern const Kernel<MatmulProblem> kMatmulI8Columns;             \
  extern const Kernel<MatmulProblem> kMatmulF32Narrow;             \
  extern const Kernel<MatmulProblem> kMatmulF32Tiles;              \
  extern const Kernel<MatmulProblem> kMatmulF32Staged;             \
  extern const Kernel<MatmulProblem> kMatmulF32Panels;             \
  extern const Kernel<MatmulProblem> kMatmulFp8Rows;               \
  extern const Kernel<MatmulProblem> kMatmulFp8Bits;               \
  extern const Kernel<MatmulProblem> kMatmulOneDnn;                \
  extern const Kernel<PrepackProblem> kPrepackTiles;

// clang-format off
namespace avx2 { LOWBIT_ISA_RECORDS LOWBIT_INT8_RECORDS extern const Kernel<MatmulProblem> kMatmulI8Winograd; }
namespace avx_vnni { LOWBIT_INT8_RECORDS }
namespace avx512 { LOWBIT_ISA_RECORDS LOWBIT_INT8_PANEL_RECORDS extern const Kernel<EmbeddingBagProblem> kEmbeddingBagByVnnisName; }
namespace avx512_bf16 { extern const Kernel<MatmulProblem> kMatmulBf16Rows, kMatmulBf16Staged; }
namespace avx512_vnni { LOWBIT_INT8_RECORDS }
namespace amx { extern const Kernel<MatmulProblem> kMatmulI8Staged, kMatmulI8BlocksStaged, kMatmulBf16Rows, kMatmulBf16Staged; }
namespace neon { LOWBIT_ISA_RECORDS LOWBIT_INT8_RECORDS }
namespace dotprod { LOWBIT_INT8_RECORDS }
namespace i8mm { extern const Kernel<MatmulProblem> kMatmulI8Staged; }
// clang-format on

}  // namespace lowbit
