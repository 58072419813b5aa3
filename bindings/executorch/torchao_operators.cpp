// torchao::_embedding_Nbit and torchao::_shared_embedding_Nbit. Each reads a flat tensor of bytes
// that starts with a header of sixteen int32: a magic number, a kind, and the kind's parameters.
#include <executorch/runtime/kernel/thread_parallel_interface.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "bindings/executorch/groups.h"
#include "bindings/executorch/operators.h"
#include "bindings/executorch/run.h"
#include "bindings/executorch/torchao_panels.h"

namespace lowbit_executorch {
namespace {

using Header = std::array<int32_t, 16>;

constexpr int32_t kMagic = 6712;
constexpr int32_t kLinearKind = 1;
constexpr int32_t kEmbeddingKind = 2;

// Fewer values than this are not worth waking a thread for.
constexpr int64_t kValuesPerTask = 1 << 16;

Error read_header(const Tensor& packed, Header& header) {
  ET_CHECK_OK_OR_RETURN_ERROR(check_plain("the packed weight", packed));
  LOWBIT_REQUIRE(packed.scalar_type() == ScalarType::Char, "the packed weight is %s, not Char",
                 type_name(packed));
  LOWBIT_REQUIRE(packed.nbytes() >= sizeof header, "%zu bytes cannot hold torchao's header",
                 packed.nbytes());
  std::memcpy(header.data(), packed.const_data_ptr(), sizeof header);
  return Error::Ok;
}

struct Expected {
  const char* name;
  int32_t value;
};

// The words that follow the expected ones must be zero: a later torchao may give them a meaning.
template <size_t Count>
Error check_header(const Header& header, const Expected (&words)[Count]) {
  for (size_t i = 0; i < header.size(); ++i) {
    const Expected word = i < Count ? words[i] : Expected{"an unused word", 0};
    LOWBIT_REQUIRE(header[i] == word.value,
                   "torchao's header has %" PRId32 " for %s, but this operator reads %" PRId32,
                   header[i], word.name, word.value);
  }
  return Error::Ok;
}

// Nothing else says that the bytes were packed for the shape that the operator is given.
Error check_size(const Tensor& packed, int64_t count, int64_t bytes_each) {
  const auto bytes = int64_t(packed.nbytes() - sizeof(Header));
  int64_t needed = 0;
  LOWBIT_REQUIRE(!__builtin_mul_overflow(count, bytes_each, &needed) && needed == bytes,
                 "the packed weight has %" PRId64
                 " bytes after its header, but its shape needs "
                 "%" PRId64 " times %" PRId64,
                 bytes, count, bytes_each);
  return Error::Ok;
}

Error check_shape(int64_t rows, int64_t cols) {
  LOWBIT_REQUIRE(rows >= 0 && rows <= INT32_MAX && cols > 0 && cols <= INT32_MAX,
                 "no table is [%" PRId64 ", %" PRId64 "]", rows, cols);
  return Error::Ok;
}

Error look_up_rows(int bits, const Tensor& packed, int64_t rows, int64_t cols, const Tensor& scales,
                   const Tensor& zeros, const Tensor& indices, Tensor& out) {
  Header header;
  ET_CHECK_OK_OR_RETURN_ERROR(read_header(packed, header));
  ET_CHECK_OK_OR_RETURN_ERROR(check_header(header, {{"the magic number", kMagic},
                                                    {"the kind", kEmbeddingKind},
                                                    {"the version", 1},
                                                    {"the bits", bits},
                                                    {"the shortest block", 32},
                                                    {"the longest block", 128}}));
  ET_CHECK_OK_OR_RETURN_ERROR(check_shape(rows, cols));
  ET_CHECK_OK_OR_RETURN_ERROR(check_size(packed, rows, cols * bits / 8));
  LOWBIT_REQUIRE(scales.scalar_type() == ScalarType::Float, "the scales are %s, not Float",
                 type_name(scales));
  LOWBIT_REQUIRE(zeros.scalar_type() == ScalarType::Char, "the zero points are %s, not Char",
                 type_name(zeros));

  auto format = defaults<lowbit_format_desc>();
  format.scheme = LOWBIT_SCHEME_TORCHAO;
  format.bits = bits;
  format.zeros = LOWBIT_YES;
  ET_CHECK_OK_OR_RETURN_ERROR(read_group_size(scales, zeros, rows, cols, format.group_size));
  ET_CHECK_OK_OR_RETURN_ERROR(check_indices(indices, rows));
  prefetch_first_row(indices, rows, packed, sizeof header);
  prefetch_first_row(indices, rows, scales);
  prefetch_first_row(indices, rows, zeros);

  Weights table;
  ET_CHECK_OK_OR_RETURN_ERROR(table.set_format(format));
  ET_CHECK_OK_OR_RETURN_ERROR(table.add_plane(LOWBIT_PLANE_DATA, packed, sizeof header));
  ET_CHECK_OK_OR_RETURN_ERROR(table.add_plane(LOWBIT_PLANE_SCALES, scales));
  ET_CHECK_OK_OR_RETURN_ERROR(table.add_plane(LOWBIT_PLANE_ZEROS, zeros));
  ET_CHECK_OK_OR_RETURN_ERROR(table.set_shape(rows, cols));
  return run_embedding(table, indices, out);
}

Error read_panels(int bits, const Tensor& packed, int64_t group_size, int64_t rows, int64_t cols,
                  TorchaoPanels& panels) {
  constexpr int64_t kPanelRows = TorchaoPanels::kPanelRows;
  constexpr int64_t kTileCols = TorchaoPanels::kTileCols;
  Header header;
  ET_CHECK_OK_OR_RETURN_ERROR(read_header(packed, header));
  const bool has_zeros = header[3] != 0;
  const bool has_bias = header[4] != 0;
  ET_CHECK_OK_OR_RETURN_ERROR(check_header(header, {{"the magic number", kMagic},
                                                    {"the kind", kLinearKind},
                                                    {"the bits", bits},
                                                    {"the flag for zero points", has_zeros},
                                                    {"the flag for a bias", has_bias},
                                                    {"nr", kPanelRows},
                                                    {"kr", kTileCols},
                                                    {"sr", 2}}));
  ET_CHECK_OK_OR_RETURN_ERROR(check_shape(rows, cols));
  LOWBIT_REQUIRE(group_size > 0 && group_size % kTileCols == 0 && cols % group_size == 0,
                 "group_size is %" PRId64 ", but must be a multiple of 16 that divides %" PRId64,
                 group_size, cols);
  panels = {.data = packed.const_data_ptr<uint8_t>() + sizeof header,
            .cols = cols,
            .group_size = group_size,
            .bits = bits,
            .has_zeros = has_zeros,
            .has_bias = has_bias};
  return check_size(packed, (rows + kPanelRows - 1) / kPanelRows, panels.panel_bytes());
}

Error look_up_panels(int bits, const Tensor& packed, int64_t group_size, int64_t rows, int64_t cols,
                     const Tensor& indices, Tensor& out) {
  TorchaoPanels panels = {};
  ET_CHECK_OK_OR_RETURN_ERROR(read_panels(bits, packed, group_size, rows, cols, panels));
  ET_CHECK_OK_OR_RETURN_ERROR(check_indices(indices, rows));
  LOWBIT_REQUIRE(out.scalar_type() == ScalarType::Float, "out is %s, not Float", type_name(out));
  ET_CHECK_OK_OR_RETURN_ERROR(resize(out, indices, indices.dim(), cols));
  ET_CHECK_OK_OR_RETURN_ERROR(check_plain("out", out));

  const auto decode = [&](int64_t begin, int64_t end) {
    if (begin < end) panels.prefetch_row(index_at(indices, begin));
    for (int64_t i = begin; i < end; ++i) {
      if (i + 1 < end) panels.prefetch_row(index_at(indices, i + 1));
      panels.decode_row(index_at(indices, i), out.mutable_data_ptr<float>() + i * cols);
    }
  };
  const int64_t rows_per_task = std::max<int64_t>(kValuesPerTask / cols, 1);
  if (indices.numel() <= rows_per_task) {
    decode(0, indices.numel());
  } else {
    executorch::extension::parallel_for(0, indices.numel(), rows_per_task, decode);
  }
  return Error::Ok;
}

}  // namespace

template <int Bits>
Error Torchao<Bits>::embedding(KernelRuntimeContext& /*host*/, const Tensor& packed, int64_t rows,
                               int64_t cols, const Tensor& scales, const Tensor& zeros,
                               const Tensor& indices, Tensor& out) {
  return look_up_rows(Bits, packed, rows, cols, scales, zeros, indices, out);
}

template <int Bits>
Error Torchao<Bits>::shared_embedding(KernelRuntimeContext& /*host*/, const Tensor& packed,
                                      int64_t group_size, int64_t rows, int64_t cols,
                                      const Tensor& indices, Tensor& out) {
  return look_up_panels(Bits, packed, group_size, rows, cols, indices, out);
}

template struct Torchao<1>;
template struct Torchao<2>;
template struct Torchao<3>;
template struct Torchao<4>;
template struct Torchao<5>;
template struct Torchao<6>;
template struct Torchao<7>;
template struct Torchao<8>;

}  // namespace lowbit_executorch
