// Operands made from a fuzzer's bytes: mostly right, so that kernels run, and now and then wild.
//
// A buffer is a heap block of exactly the length that the library is told, so ASan sees any byte
// beyond it. Only a query is given shapes that no memory could hold.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include "tests/fuzz/check.h"
#include "tests/support/formats.h"

namespace support {

class Operands {
 public:
  Operands(const uint8_t* data, size_t size)
      : input_(data, size),
        pattern_(data, data + size),
        random_(input_.ConsumeIntegral<uint8_t>()),
        is_query_(below(4) == 1) {
    pattern_.push_back(0);
  }

  bool is_query() const { return is_query_; }
  int64_t below(int64_t limit) { return input_.ConsumeIntegralInRange<int64_t>(0, limit - 1); }
  bool maybe() { return below(2) == 1; }

  template <class T>
  T usually(T value) {
    if (below(64) != 63) return value;
    if constexpr (std::is_floating_point_v<T>) {
      return std::bit_cast<float>(input_.ConsumeIntegral<uint32_t>());
    } else {
      return maybe() ? input_.ConsumeIntegral<T>() : T(uint64_t(value) + below(5) - 2);
    }
  }
  int32_t choice(int32_t last) { return usually(int32_t(below(last + 1))); }

  // Huge for a query, or for an axis beside an empty one.
  int64_t size(int64_t limit, bool may_be_huge = false) {
    if ((is_query_ || may_be_huge) && maybe()) return below(5) << below(61);
    return below(limit + 1);
  }

  std::string format() {
    static const std::vector<std::string> all = every_format();
    const std::string& name = all[below(std::ssize(all))];
    if (below(8) != 7) return name;
    const std::string number = std::to_string(maybe() ? below(700) : int64_t{1} << below(32));
    const std::string scheme = name.substr(0, name.find(':'));
    return scheme + (scheme == "fbgemm" ? ":align=" : ":group=") + number;
  }

  // Null if the library refuses it, which the call is then given.
  const lowbit_tensor* tensor(const std::string& name, int64_t rows, int64_t cols) {
    lowbit_format* parsed = nullptr;
    if (!succeeds(lowbit_format_parse, name.c_str(), &parsed)) return nullptr;
    const std::shared_ptr<lowbit_format> format(parsed, lowbit_format_destroy);
    std::vector<lowbit_plane> planes;
    for (int32_t role = LOWBIT_PLANE_DATA; role <= LOWBIT_PLANE_TENSOR_SCALE; ++role) {
      lowbit_dense layout;
      if (!succeeds(lowbit_format_plane, parsed, role, rows, cols, &layout)) return nullptr;
      if (layout.dtype == 0 || (role == LOWBIT_PLANE_TENSOR_SCALE && maybe())) continue;
      place(layout, layout.row_stride);
      planes.push_back({layout.data, layout.bytes, layout.row_stride, usually(role), usually(0)});
    }
    auto desc = sized<lowbit_tensor_desc>();
    desc.format = parsed;
    desc.rows = usually(rows);
    desc.cols = usually(cols);
    desc.planes = planes.data();
    desc.plane_count = int32_t(planes.size());
    desc.read_only = usually(0);
    if (below(8) == 7) {
      const uint64_t bytes = usually(uint64_t{LOWBIT_HANDLE_BYTES});
      const lowbit_tensor* stored = nullptr;
      return succeeds(lowbit_tensor_create_in, &desc, memory(bytes), bytes, &stored) ? stored
                                                                                     : nullptr;
    }
    lowbit_tensor* tensor = nullptr;
    return succeeds(lowbit_tensor_create, &desc, &tensor) ? keep(tensor) : nullptr;
  }

  const lowbit_tensor* keep(lowbit_tensor* tensor) {
    return tensors_.emplace_back(tensor, lowbit_tensor_destroy).get();
  }

  // Any bits, or ordinary numbers.
  lowbit_dense floats(int64_t rows, int64_t cols) {
    const auto dtype = lowbit::DType(1 + below(3));
    static const Plain ordinary[] = {normal(LOWBIT_F32, 1, 1 << 12), normal(LOWBIT_F16, 1, 1 << 13),
                                     normal(LOWBIT_BF16, 1, 1 << 13)};
    const bool is_ordinary = maybe();
    return dense(dtype, rows, cols, [&](std::span<uint8_t> row) {
      const std::span source(ordinary[int(dtype) - 1].memory.data(), 1 << 14);
      if (is_ordinary) repeat(source.subspan(4 * (random_() % 1024)), row);
    });
  }

  template <class Value>
  lowbit_dense integers(int64_t count, Value value) {
    const auto dtype = lowbit::DType(LOWBIT_I32 + below(2));
    const int64_t wild = usually(int64_t{-1});
    return dense(dtype, 1, count, [&](std::span<uint8_t> row) {
      for (int64_t i = 0; i < count; ++i) {
        const int64_t number = wild != -1 && random_() % 4 == 0 ? wild : value(i);
        std::memcpy(&row[i * size_of(dtype)], &number, size_of(dtype));
      }
    });
  }

  lowbit_dense indices(int64_t count, int64_t rows) {
    return integers(count,
                    [&](int64_t /*i*/) { return int64_t(random_() % (uint64_t(rows) + 1)) - 1; });
  }

  // Null if that is more than a fuzzer should take.
  void* memory(uint64_t bytes) {
    if (bytes > kMostBytes) return nullptr;
    const std::span block(blocks_.emplace_back(new uint8_t[bytes]).get(), bytes);
    static const Plain noise = normal(LOWBIT_F32, 1, 1 << 12);
    // The input over and over; or bytes that, from an odd place on, are all but random.
    const auto source =
        maybe() ? std::span(pattern_) : std::span(noise.memory.data(), 1 << 14).subspan(below(256));
    repeat(source, block);
    return block.data();
  }

 private:
  static constexpr uint64_t kMostBytes = 1 << 19;

  static void repeat(std::span<const uint8_t> source, std::span<uint8_t> target) {
    for (size_t at = 0; at < target.size(); at += source.size()) {
      std::memcpy(&target[at], source.data(), std::min(source.size(), target.size() - at));
    }
  }

  // Gives a matrix memory and a stride. False if it has no memory of its own.
  bool place(lowbit_dense& matrix, int64_t row_bytes) {
    matrix.row_stride = int64_t(uint64_t(row_bytes) + (maybe() ? below(9) : 0));
    const __int128 bytes = matrix.rows == 0 || row_bytes == 0
                               ? 0
                               : __int128(matrix.rows - 1) * matrix.row_stride + row_bytes;
    const bool fits = bytes >= 0 && bytes <= kMostBytes;
    matrix.bytes = fits ? uint64_t(bytes) : is_query_ ? UINT64_MAX : 0;
    matrix.data = fits ? memory(matrix.bytes) : nullptr;
    if (!fits && is_query_) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): never touched, and apart from the others
      matrix.data = reinterpret_cast<void*>(++unbacked_ << 57);
    }
    return fits;
  }

  template <class Fill>
  lowbit_dense dense(lowbit::DType dtype, int64_t rows, int64_t cols, Fill fill) {
    lowbit_dense matrix = {nullptr, 0, rows, cols, 0, int32_t(dtype), 0};
    const int64_t row_bytes = std::min(cols, INT64_MAX / 16) * size_of(dtype);
    if (place(matrix, row_bytes) && cols > 0) {
      for (int64_t row = 0; row < rows; ++row) {
        fill(std::span(static_cast<uint8_t*>(matrix.data) + row * matrix.row_stride, row_bytes));
      }
    }
    if (below(16) != 15) return matrix;
    for (int64_t* field : {&matrix.rows, &matrix.cols, &matrix.row_stride}) {
      if (maybe()) *field = maybe() ? input_.ConsumeIntegral<int64_t>() : below(9) - 2;
    }
    if (maybe()) matrix.dtype = int32_t(below(10) - 1);
    if (maybe()) matrix.bytes /= 2;
    return matrix;
  }

  FuzzedDataProvider input_;
  std::vector<uint8_t> pattern_;
  std::minstd_rand random_;
  bool is_query_;
  uintptr_t unbacked_ = 0;
  std::vector<std::unique_ptr<uint8_t[]>> blocks_;
  std::vector<std::shared_ptr<lowbit_tensor>> tensors_;
};

}  // namespace support
