// The baseline of the products: f16 weights, multiplied by cuBLAS or hipBLAS with sums in f32.
#pragma once

#include "bench/gpu/bench.h"

namespace bench {

class VendorGemm {
 public:
  // Null, with a line in the report, if the library is not installed.
  static std::unique_ptr<VendorGemm> load(const Bench& bench);

  VendorGemm(Gpu& gpu, void* library);
  ~VendorGemm();
  VendorGemm(const VendorGemm&) = delete;
  VendorGemm& operator=(const VendorGemm&) = delete;

  // out = x * transpose(weights)
  void enqueue(const lowbit_dense& x, const lowbit_dense& weights, const lowbit_dense& out) const;

 private:
  void* library_;
  void* gemm_;
  void* handle_ = nullptr;
};

// Copies of one matrix, to rotate among as lowbit's kernels do.
class DenseWeights {
 public:
  DenseWeights(const Bench& bench, const VendorGemm& gemm, const Shape& shape);

  Entrant entrant(int64_t m) const;

 private:
  Gpu& gpu_;
  const VendorGemm& gemm_;
  Plain x_;
  std::vector<std::vector<float>> out_;  // one period, like x
  std::vector<lowbit_dense> copies_;
};

}  // namespace bench
