#include "src/selftest/trial.h"

#include <algorithm>

#include "src/format/geometry.h"

namespace lowbit::selftest {

void check(lowbit_status status, const lowbit_error& error) {
  if (status != LOWBIT_OK) fail_at(status, error.position, "%.400s", error.message);
}

Side::Side(lowbit_context* context, uint8_t* memory, const char* kernel)
    : context_(context), memory_(memory) {
  exec_.struct_size = sizeof exec_;
  exec_.kernel = kernel;
}

lowbit_dense Side::operator()(const Plain& plain) const {
  const auto bytes = uint64_t(plain.rows * plain.cols * size_of(plain.dtype));
  return {at(plain.offset), bytes, plain.rows, plain.cols, 0, int32_t(plain.dtype), 0};
}

const lowbit_tensor* Side::operator()(const Packed& packed) {
  const Matrix matrix = placed_at(packed.layout, at(packed.offset));
  const lowbit_tensor tensor = {lowbit_format(matrix.format), matrix, false, context_->placement};
  return tensors_.emplace_back(std::make_unique<lowbit_tensor>(tensor)).get();
}

int64_t Trial::bytes(int64_t count) {
  constexpr int64_t kGap = 256;
  const int64_t offset = round_up(std::ssize(memory_), kGap) + skew_;
  memory_.resize(offset + count + kGap, 0xA5);
  return offset;
}

Plain Trial::plain(DType dtype, int64_t rows, int64_t cols) {
  return {bytes(rows * cols * size_of(dtype)), dtype, rows, cols};
}

Plain Trial::random(DType dtype, int64_t rows, int64_t cols) {
  const Plain x = plain(dtype, rows, cols);
  for (int64_t i = 0; i < rows * cols; ++i) {
    store_float(dtype, &memory_[x.offset], i, float(random_() % 65536) / 32768 - 1);
  }
  return x;
}

Plain Trial::floats(int64_t rows, int64_t cols, const std::vector<float>& values) {
  const Plain x = plain(DType::kF32, rows, cols);
  std::memcpy(&memory_[x.offset], values.data(), values.size() * sizeof(float));
  return x;
}

Plain Trial::list(DType dtype, const std::vector<int64_t>& values) {
  const Plain list = plain(dtype, 1, std::ssize(values));
  for (int64_t i = 0; i < list.cols; ++i) {
    std::memcpy(&memory_[list.offset + i * size_of(dtype)], &values[i], size_of(dtype));
  }
  return list;
}

Packed Trial::packed(const Format& format, int64_t rows, int64_t cols) {
  const Matrix layout = lay_out(format, rows, cols);
  return {bytes(total_bytes(layout)), layout};
}

Packed Trial::random(const Format& format, int64_t rows, int64_t cols) {
  const Packed tensor = packed(format, rows, cols);
  const size_t size = memory_.size();
  const Plain x = random(DType::kF32, rows, cols);
  Side side(reference_, memory_.data(), nullptr);
  lowbit_quantize_args args = {};
  args.struct_size = sizeof args;
  args.x = side(x);
  args.out = side(tensor);
  lowbit_error error;
  check(lowbit_quantize(reference_, &args, &error), error);
  memory_.resize(size);
  return tensor;
}

void Trial::allow(const Plain& out, float tolerance) {
  approximate_ = out;
  tolerance_ = tolerance;
}

void Trial::ignore(int64_t offset, int64_t bytes) {
  ignored_offset_ = offset;
  ignored_bytes_ = bytes;
}

bool Trial::compare(lowbit_context* context, const char* kernel, const Call& call) {
  lowbit_error error;
  void* theirs = nullptr;
  check(lowbit_alloc(context, memory_.size(), &theirs, &error), error);
  const auto release = [context](void* memory) { lowbit_free(context, memory); };
  const std::unique_ptr<void, decltype(release)> owner(theirs, release);
  check(lowbit_copy(context, theirs, memory_.data(), memory_.size(), nullptr, &error), error);
  Side device(context, static_cast<uint8_t*>(theirs), kernel);
  const lowbit_status status = call(device, &error);
  if (status == LOWBIT_UNSUPPORTED) return false;
  check(status, error);
  check(lowbit_synchronize(context, nullptr, &error), error);
  std::vector<uint8_t> found(memory_.size());
  check(lowbit_copy(context, found.data(), theirs, found.size(), nullptr, &error), error);

  std::vector<uint8_t> expected = memory_;
  Side reference(reference_, expected.data(), nullptr);
  check(call(reference, &error), error);
  check_same(found, expected);
  return true;
}

void Trial::check_same(std::vector<uint8_t>& found, const std::vector<uint8_t>& expected) const {
  for (int64_t i = 0; i < approximate_.rows * approximate_.cols; ++i) {
    const float value = load_float(approximate_.dtype, &found[approximate_.offset], i);
    const float exact = load_float(approximate_.dtype, &expected[approximate_.offset], i);
    if (!(abs(value - exact) <= tolerance_)) {
      fail(LOWBIT_INTERNAL, "out[%lld, %lld] is %g, but the reference gives %g",
           ll(i / approximate_.cols), ll(i % approximate_.cols), double(value), double(exact));
    }
    store_float(approximate_.dtype, &found[approximate_.offset], i, exact);
  }
  std::copy_n(expected.begin() + ignored_offset_, ignored_bytes_, found.begin() + ignored_offset_);
  const auto [ours, theirs] = std::mismatch(found.begin(), found.end(), expected.begin());
  if (ours == found.end()) return;
  fail(LOWBIT_INTERNAL, "byte %lld of the buffers is %d, but the reference gives %d",
       ll(ours - found.begin()), *ours, *theirs);
}

}  // namespace lowbit::selftest
