// The plain scalar definition of every operation: the tests' oracle, and the last resort.
#pragma once

#include "kernels/interface/kernel.h"

namespace lowbit::reference {

extern const Kernel<QuantizeProblem> kQuantize;
extern const Kernel<UpdateProblem> kUpdate;
extern const Kernel<ConvertProblem> kConvert;
extern const Kernel<CalibratedProblem> kCalibrated;
extern const Kernel<FactorProblem> kFactor;
extern const Kernel<DequantizeProblem> kDequantize;
extern const Kernel<EmbeddingProblem> kEmbedding;
extern const Kernel<EmbeddingBagProblem> kEmbeddingBag;
extern const Kernel<MatmulProblem> kMatmul;

}  // namespace lowbit::reference
