// One call, made on a device and by the reference kernels, over two copies of the same memory.
#pragma once

#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "src/api/handles.h"

namespace lowbit::selftest {

// Both are places in a trial's memory.
struct Plain {
  int64_t offset;
  DType dtype;
  int64_t rows;
  int64_t cols;
};

struct Packed {
  int64_t offset;
  Matrix layout;
};

// One copy of the memory, and who works on it.
class Side {
 public:
  Side(lowbit_context* context, uint8_t* memory, const char* kernel);

  lowbit_context* context() const { return context_; }
  const lowbit_exec* exec() const { return &exec_; }
  uint8_t* at(int64_t offset) const { return memory_ + offset; }

  lowbit_dense operator()(const Plain& plain) const;
  const lowbit_tensor* operator()(const Packed& packed);

 private:
  lowbit_context* context_;
  uint8_t* memory_;
  lowbit_exec exec_ = {};
  std::vector<std::unique_ptr<lowbit_tensor>> tensors_;
};

using Call = std::function<lowbit_status(Side&, lowbit_error*)>;

class Trial {
 public:
  // Buffers start `skew` bytes past a multiple of 256, with room between them to catch a stray
  // write.
  Trial(lowbit_context* reference, int64_t skew) : reference_(reference), skew_(skew) {}

  int64_t bytes(int64_t count);
  Plain plain(DType dtype, int64_t rows, int64_t cols);
  Plain random(DType dtype, int64_t rows, int64_t cols);
  Plain floats(int64_t rows, int64_t cols, const std::vector<float>& values);
  Plain list(DType dtype, const std::vector<int64_t>& values);
  Packed packed(const Format& format, int64_t rows, int64_t cols);
  Packed random(const Format& format, int64_t rows, int64_t cols);

  // What may differ: an output of floats by at most `tolerance`, and bytes whose layout is private.
  void allow(const Plain& out, float tolerance);
  void ignore(int64_t offset, int64_t bytes);

  // False if the kernel does not take the call. Fails if it and the reference disagree.
  bool compare(lowbit_context* context, const char* kernel, const Call& call);

 private:
  void check_same(std::vector<uint8_t>& found, const std::vector<uint8_t>& expected) const;

  lowbit_context* reference_;
  int64_t skew_;
  std::vector<uint8_t> memory_;
  std::minstd_rand random_;
  Plain approximate_ = {};
  float tolerance_ = 0;
  int64_t ignored_offset_ = 0;
  int64_t ignored_bytes_ = 0;
};

// Turns a status from the ABI back into a failure.
void check(lowbit_status status, const lowbit_error& error);

}  // namespace lowbit::selftest
