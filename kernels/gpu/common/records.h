// The GPU's kernel records.
#pragma once

#include "kernels/gpu/common/device.h"

namespace lowbit::gpu {

const KernelLists& kernel_lists();

// These kernels are the same for every vendor, and are told their names.
Kernel<QuantizeProblem> quantize_kernel(const char* name);
Kernel<UpdateProblem> update_kernel(const char* name);
Kernel<DequantizeProblem> dequantize_kernel(const char* name);
Kernel<EmbeddingProblem> embedding_kernel(const char* name);
Kernel<PackedEmbeddingProblem> packed_embedding_kernel(const char* name);
Kernel<EmbeddingBagProblem> embedding_bag_kernel(const char* name);
Kernel<PrepackProblem> prepack_kernel(const char* name);
Kernel<MatmulProblem> matvec_kernel(const char* name);
Kernel<MatmulProblem> f32_gemm_kernel(const char* name);
Kernel<GroupedProblem> grouped_matvec_kernel(const char* name);

// These are for matrix cores. They are not const, or clang would try to put them, and their host
// functions, on the device too.
extern Kernel<MatmulProblem> kMatmulSlabs[4];
extern Kernel<MatmulProblem> kMatmulFp8[16];
extern Kernel<MatmulProblem> kMatmulWeightOnly[4];
extern Kernel<GroupedProblem> kGroupedWeightOnly[2];

// CUDA's alone. Opening sets gpu.vendor_gemm and its bit of `isas`, if the library and the chip are
// there.
extern Kernel<MatmulProblem> kMatmulCublasLt;
void open_cublas_lt(int major, Gpu& gpu);
void close_cublas_lt(const Gpu& gpu);

}  // namespace lowbit::gpu
