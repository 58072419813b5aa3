// A kernel's record. Kernels cut their work into items, and the runtime decides who does which.
// They own no threads, and only oneDNN's allocates.
#pragma once

#include "kernels/interface/problems.h"

namespace lowbit {

enum class Device : int32_t { kCpu = 1, kCuda, kRocm };  // numbered as in lowbit.h

// A set of bits. Each stands for all that one instruction set's kernels are compiled with.
using IsaMask = uint32_t;
constexpr IsaMask kBaselineIsa = 0;
constexpr IsaMask kAvx2 = 1U << 0;  // with FMA and F16C
constexpr IsaMask kAvxVnni = 1U << 1;
constexpr IsaMask kAvx512 = 1U << 2;  // F, BW, DQ and VL
constexpr IsaMask kAvx512Vnni = 1U << 3;
constexpr IsaMask kBf16 = 1U << 4;  // AVX-512 BF16, which every chip with AMX has too
constexpr IsaMask kNeon = 1U << 5;
constexpr IsaMask kDotProd = 1U << 6;
constexpr IsaMask kI8mm = 1U << 7;
constexpr IsaMask kVbmi = 1U << 8;  // AVX-512 VBMI
constexpr IsaMask kAmx = 1U << 9;   // AMX-INT8 and AMX-BF16
// Whose AVX-512 it is. The instructions are the same, but see suit_to_processor().
constexpr IsaMask kIntelAvx512 = 1U << 28;
constexpr IsaMask kAmdAvx512 = 1U << 29;
// Multiplying a subnormal costs next to nothing more, where other processors turn to microcode.
constexpr IsaMask kFastSubnormals = 1U << 30;
constexpr IsaMask kVendorGemm = 1U << 31;  // a GPU maker's library, for this chip

LOWBIT_INLINE void suit_to_processor(MatmulProblem& p, IsaMask isas) {
  p.is_intel_avx512 = (isas & kIntelAvx512) != 0;
  p.prefetching = Prefetching::kInOrder;
  if ((isas & kIntelAvx512) != 0) p.prefetching = Prefetching::kAcrossPages;
  if ((isas & kAmdAvx512) != 0) p.prefetching = Prefetching::kByItself;
}

// Items write disjoint bytes, and an item's result does not depend on which others are done in the
// same call. That is why threads and slices cannot change a result.
struct Phase {
  int64_t items = 0;
  double nanoseconds = 0;  // a rough guess for one thread: it ranks kernels, and counts threads
};

struct Schedule {
  Phase run;
  Phase prepare = {};  // fills the workspace, and ends before `run` starts
  int64_t workspace_bytes = 0;
};

constexpr int64_t kWorkspaceAlignment = 64;

// The order in which a matmul kernel adds. Two kernels with the same SumOrder and the same `needs`
// give a row the same bits, in any batch. kInt8Anchored and kInt8Blocks do so even across
// instruction sets.
enum class SumOrder {
  kUnpromised,
  kReference,
  kInt8Steps,
  kInt8Anchored,
  kInt8Blocks,
  kInt8Lanes,
  kFloatColumns,
  kFloatLanes,
  kFloatNarrow,
  kColumnScales,
  kBf16Pairs,
  kBf16Lanes,
  kFp8Lanes,
  kFp8Bytes,
  kMatrixCoreFp8,
  kWideCoreFp8,
  kMatrixCoreFp8Blocks,
  kMatrixCoreSlabs,
  kMatrixCorePieces,
};

struct Launch;

template <class Problem>
struct Kernel {
  const char* name;
  IsaMask needs = kBaselineIsa;
  // A sentence, or null if the kernel applies. With no function, it always does.
  const char* (*why_not)(const Problem&) = nullptr;
  Schedule (*schedule)(const Problem&);
  int64_t (*prepare)(const Problem&, uint8_t* workspace, int64_t begin, int64_t end) = nullptr;
  int64_t (*run)(const Problem&, const uint8_t* workspace, int64_t begin, int64_t end) = nullptr;
  // A GPU's, in place of those two. It gives the runtime's reason if it fails.
  const char* (*launch)(const Problem&, const Launch&) = nullptr;
  SumOrder order = SumOrder::kUnpromised;
  // Matmul's, and optional: rounds a row of x as the problem asks, into the same row of a tensor
  // of grouped_int8() or of its fp8_format. Other problems can then share that as their
  // x_quantized.
  void (*round_row)(const Problem&, int64_t row, const Matrix& rounded) = nullptr;
};

LOWBIT_INLINE bool sum_alike(const Kernel<MatmulProblem>& a, const Kernel<MatmulProblem>& b) {
  const bool is_portable = a.order == SumOrder::kInt8Anchored || a.order == SumOrder::kInt8Blocks;
  return a.order == b.order && (a.needs == b.needs || is_portable);
}

LOWBIT_INLINE double element_count(const Dense& dense) {
  return double(dense.rows) * double(dense.cols);
}

// One item for each row of a matrix, or none if it is empty.
LOWBIT_INLINE Phase rows_phase(const Dense& dense, double nanoseconds_per_element) {
  return {dense.cols == 0 ? 0 : dense.rows, element_count(dense) * nanoseconds_per_element};
}

}  // namespace lowbit
