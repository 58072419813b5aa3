// A stand-in for cuBLAS's f16 GEMM on the shim, so that the benchmark's baseline runs there too.
//
// With LOWBIT_SHIM_BLAS_IS_WRONG set it leaves its last value unwritten, which the benchmark must
// notice.
#include <cstdlib>

#include "kernels/formats/elements/dtype.h"
#include "tests/simt/runtime.h"

namespace {

struct BlasHandle {
  simtStream_t stream = nullptr;
  void* workspace = nullptr;
};

constexpr int kInvalidValue = 7;

// A column-major operand, as the product sees it.
struct BlasOperand {
  const void* data;
  int leading;
  bool is_transposed;

  float at(int64_t row, int64_t col) const {
    return load_float(lowbit::DType::kF16, static_cast<const uint8_t*>(data),
                      is_transposed ? row * leading + col : col * leading + row);
  }
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are the vendor's names
extern "C" {

int cublasCreate_v2(void** handle) {
  *handle = new BlasHandle;
  return 0;
}

int cublasDestroy_v2(void* handle) {
  delete static_cast<BlasHandle*>(handle);
  return 0;
}

// Like the real one, it forgets the workspace.
int cublasSetStream_v2(void* handle, void* stream) {
  *static_cast<BlasHandle*>(handle) = {static_cast<simtStream_t>(stream), nullptr};
  return 0;
}

int cublasSetWorkspace_v2(void* handle, void* workspace, size_t /*bytes*/) {
  static_cast<BlasHandle*>(handle)->workspace = workspace;
  return 0;
}

int cublasGemmEx(void* handle, int transpose_a, int transpose_b, int m, int n, int k,
                 const void* alpha, const void* a, int /*a_type*/, int lda, const void* b,
                 int /*b_type*/, int ldb, const void* beta, void* c, int /*c_type*/, int ldc,
                 int /*compute_type*/, int /*algorithm*/) {
  const BlasHandle& own = *static_cast<BlasHandle*>(handle);
  if (own.workspace == nullptr || *static_cast<const float*>(beta) != 0) return kInvalidValue;
  const BlasOperand left = {a, lda, transpose_a != 0};
  const BlasOperand right = {b, ldb, transpose_b != 0};
  const float scale = *static_cast<const float*>(alpha);
  const int64_t values = int64_t{m} * n - (std::getenv("LOWBIT_SHIM_BLAS_IS_WRONG") != nullptr);
  const auto multiply = [=](int /*block*/) {
    for (int64_t i = 0; i < values; ++i) {
      float sum = 0;
      for (int64_t j = 0; j < k; ++j) sum += left.at(i % m, j) * right.at(j, i / m);
      store_float(lowbit::DType::kF16, static_cast<uint8_t*>(c), i / m * ldc + i % m, scale * sum);
    }
  };
  return simtLaunch(multiply, /*blocks=*/1, /*threads=*/1, /*wave=*/1, own.stream);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
