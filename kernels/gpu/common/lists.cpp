// Every kernel of a GPU module, operation by operation.
#include <array>
#include <utility>

#include "kernels/gpu/common/records.h"

namespace lowbit::gpu {
namespace {

template <const auto& Record>
auto only() {
  static const std::array list = {&std::as_const(Record)};
  return std::span(list);
}

}  // namespace

const KernelLists& kernel_lists() {
  static const Kernel<MatmulProblem>* const matmul[] = {
      kMatmulFp8 + 0,        kMatmulFp8 + 1,        kMatmulFp8 + 2,        kMatmulFp8 + 3,
      kMatmulFp8 + 4,        kMatmulFp8 + 5,        kMatmulFp8 + 6,        kMatmulFp8 + 7,
      kMatmulFp8 + 8,        kMatmulFp8 + 9,        kMatmulWeightOnly + 0, kMatmulWeightOnly + 1,
      kMatmulWeightOnly + 2, kMatmulWeightOnly + 3, &kMatmulF32,
#ifdef LOWBIT_HAS_CUBLAS_LT
      &kMatmulCublasLt,
#endif
  };
  static const KernelLists lists = {{only<kQuantize>(),
                                     only<kUpdate>(),
                                     only<kDequantize>(),
                                     only<kEmbedding>(),
                                     only<kPackedEmbedding>(),
                                     only<kEmbeddingBag>(),
                                     matmul,
                                     only<kPrepackCopy>(),
                                     {},
                                     {}}};
  return lists;
}

}  // namespace lowbit::gpu
