// ggml's matmul at its best: a native build, weights repacked where it can, the graph planned once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace bench {

class GgmlWeights {
 public:
  // Quantizes [n, k] weights to a type such as "q4_0", and keeps `copies` of them.
  GgmlWeights(const std::string& type, const std::vector<float>& weights, int64_t n, int64_t k,
              size_t copies, bool repack);
  ~GgmlWeights();

  bool repacked() const;
  const std::vector<float>& dequantized() const;

  // Plans the product of every copy with x, which is [m, k].
  void plan(const std::vector<float>& x, int64_t m, int threads);
  // Multiplies by one copy, and gives the [m, n] result.
  const float* multiply(size_t copy);

  static std::string version();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace bench
