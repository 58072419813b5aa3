// Large operands on a GPU, made by repeating a few random rows.
//
// The CPU then needs only those rows to know every result. A period is odd, or an odd number of
// blocks of scales, so a kernel that is out by a tile or a wave still reads the wrong values.
#pragma once

#include "tests/gpu/device.h"

namespace bench {

using namespace support;

inline int64_t period_of(const std::string& format) {
  return format.find("128x128") != std::string::npos ? 3 * 128 : 61;
}

inline int64_t bytes_of(const Quantized& tensor) {
  int64_t bytes = 0;
  for (const Rows& plane : tensor.memory) bytes += plane.bytes();
  return bytes;
}

inline void fill_by_repeating(const Gpu& gpu, const lowbit_dense& whole, const Rows& period) {
  auto done = std::min<uint64_t>(period.bytes(), whole.bytes);
  gpu.copy(whole.data, period.data(), int64_t(done));
  for (; done < whole.bytes; done *= 2) {
    gpu.copy(static_cast<char*>(whole.data) + done, whole.data,
             int64_t(std::min(done, whole.bytes - done)));
  }
}

inline lowbit_dense repeated(Gpu& gpu, const Plain& period, int64_t rows) {
  const lowbit_dense whole = gpu.empty(int32_t(period.dtype), rows, period.cols);
  fill_by_repeating(gpu, whole, period.memory);
  return whole;
}

inline DeviceTensor repeated(Gpu& gpu, const Quantized& period, int64_t rows) {
  DeviceTensor whole = gpu.empty(lowbit_format_name(period.format.get()), rows, period.cols);
  for (size_t i = 0; i < whole.planes.size(); ++i)
    fill_by_repeating(gpu, whole.planes[i], period.memory[i]);
  return whole;
}

inline const lowbit_tensor* prepacked(Gpu& gpu, const lowbit_tensor* source) {
  lowbit_prepack_args args = {sizeof args, source, nullptr, 0, &gpu.exec()};
  auto plan = sized<lowbit_plan>();
  must(lowbit_prepack_query, gpu.context(), &args, &plan);
  args.buffer = gpu.allocate(int64_t(plan.output_bytes));
  args.buffer_bytes = plan.output_bytes;
  lowbit_tensor* packed = nullptr;
  must(lowbit_prepack, gpu.context(), &args, &packed);
  return gpu.keep(packed);
}

}  // namespace bench
