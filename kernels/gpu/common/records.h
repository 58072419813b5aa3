// The GPU's kernel records, and the launches that one operation borrows from another.
#pragma once

#include "kernels/gpu/common/device.h"

namespace lowbit::gpu {

const KernelLists& kernel_lists();

// They are not const, or clang would try to put them, and their host functions, on the device too.
extern Kernel<QuantizeProblem> kQuantize;
extern Kernel<UpdateProblem> kUpdate;
extern Kernel<DequantizeProblem> kDequantize;
extern Kernel<EmbeddingProblem> kEmbedding;
extern Kernel<PackedEmbeddingProblem> kPackedEmbedding;
extern Kernel<EmbeddingBagProblem> kEmbeddingBag;
extern Kernel<PrepackProblem> kPrepackCopy;
extern Kernel<MatmulProblem> kMatmulF32;
extern Kernel<MatmulProblem> kMatmulFp8[10];
extern Kernel<MatmulProblem> kMatmulWeightOnly[4];

// CUDA's alone. Opening sets gpu.vendor_gemm and its feature, if the library and the chip are
// there.
extern Kernel<MatmulProblem> kMatmulCublasLt;
void open_cublas_lt(int major, Gpu& gpu);
void close_cublas_lt(const Gpu& gpu);

const char* why_not_quantize(const QuantizeProblem& problem);
void enqueue_quantize(Queue& queue, const QuantizeProblem& problem, FaultRecord* faults);

}  // namespace lowbit::gpu
