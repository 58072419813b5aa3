// Another library's matmul, holding copies of one quantized weight matrix.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace bench {

struct Weights {
  std::vector<float> values;
  int64_t n;
  int64_t k;
};

class Peer {
 public:
  virtual ~Peer() = default;

  virtual std::string name() const = 0;
  virtual const std::vector<float>& dequantized() const = 0;

  // Plans the product of every copy with x, which is [m, k].
  virtual void plan(const std::vector<float>& x, int64_t m, int threads) = 0;
  // Multiplies by one copy, and gives the [m, n] result.
  virtual const float* multiply(size_t copy) = 0;
};

}  // namespace bench
