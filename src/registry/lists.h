// Every kernel in this build. Tests walk these lists, so none can be added without being compared
// with the reference.
#pragma once

#include <cstddef>

#include "kernels/cpu/kernels.h"
#include "kernels/reference/kernels.h"

#ifdef LOWBIT_HAS_AVX2
#define LOWBIT_IF_AVX2(...) __VA_ARGS__,
#else
#define LOWBIT_IF_AVX2(...)
#endif

namespace lowbit {

template <class Problem>
inline constexpr std::nullptr_t kKernels = nullptr;

template <>
inline constexpr const Kernel<QuantizeProblem>* kKernels<QuantizeProblem>[] = {
    LOWBIT_IF_AVX2(&avx2::kQuantize)  //
    & reference::kQuantize};

template <>
inline constexpr const Kernel<UpdateProblem>* kKernels<UpdateProblem>[] = {
    LOWBIT_IF_AVX2(&avx2::kUpdate)  //
    & reference::kUpdate};

template <>
inline constexpr const Kernel<DequantizeProblem>* kKernels<DequantizeProblem>[] = {
    LOWBIT_IF_AVX2(&avx2::kDequantize)  //
    & reference::kDequantize};

template <>
inline constexpr const Kernel<EmbeddingProblem>* kKernels<EmbeddingProblem>[] = {
    LOWBIT_IF_AVX2(&avx2::kEmbedding)  //
    & reference::kEmbedding};

template <>
inline constexpr const Kernel<PackedEmbeddingProblem>* kKernels<PackedEmbeddingProblem>[] = {
    &cpu::kPackedEmbedding};

template <>
inline constexpr const Kernel<EmbeddingBagProblem>* kKernels<EmbeddingBagProblem>[] = {
    LOWBIT_IF_AVX2(&avx2::kEmbeddingBag)  //
    & reference::kEmbeddingBag};

template <>
inline constexpr const Kernel<MatmulProblem>* kKernels<MatmulProblem>[] = {
    LOWBIT_IF_AVX2(&avx2::kMatmulI8U4, &avx2::kMatmulFloat)  //
    & reference::kMatmul};

template <>
inline constexpr const Kernel<PrepackProblem>* kKernels<PrepackProblem>[] = {&cpu::kPrepackU4Tiles,
                                                                             &cpu::kPrepackCopy};

// Calls visit(kernel) for every kernel of every operation.
template <class Visit>
void for_each_kernel(Visit visit) {
  const auto each = [&](const auto& list) {
    for (const auto* kernel : list) visit(*kernel);
  };
  each(kKernels<QuantizeProblem>);
  each(kKernels<UpdateProblem>);
  each(kKernels<DequantizeProblem>);
  each(kKernels<EmbeddingProblem>);
  each(kKernels<PackedEmbeddingProblem>);
  each(kKernels<EmbeddingBagProblem>);
  each(kKernels<MatmulProblem>);
  each(kKernels<PrepackProblem>);
}

}  // namespace lowbit
