#include "bindings/executorch/torchao_panels.h"

#include <algorithm>
#include <cstring>

#include "kernels/formats/codecs/torchao_bits.h"
#include "kernels/interface/prefetch.h"

namespace lowbit_executorch {
namespace {

constexpr int kTileCodes = TorchaoPanels::kPanelRows * TorchaoPanels::kTileCols;
constexpr int64_t kParameterBytes = 4 * TorchaoPanels::kPanelRows;  // one of them for each row
constexpr uint64_t kEachByte = 0x0101010101010101U;

template <class T>
T read(const uint8_t* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

// Eight neighbouring columns of a row, in any tile. They are neighbouring lanes of one value run,
// so each field of their codes moves as one word.
class EightColumns {
 public:
  EightColumns(int bits, int first_code) : flipped_(bits == 8 ? 0x80 * kEachByte : 0) {
    lowbit::for_each_torchao_field(
        bits, kTileCodes, first_code, [&](int64_t byte, int shift, lowbit::TorchaoField field) {
          fields_[field_count_++] = {byte, shift, field.from,
                                     ((1U << field.width) - 1) * kEachByte};
        });
  }

  // A code is q + 2^(bits - 1).
  void unpack(const uint8_t* tile, uint8_t* codes) const {
    uint64_t word = flipped_;
    for (int i = 0; i < field_count_; ++i) {
      const Field& field = fields_[i];
      word ^= ((read<uint64_t>(tile + field.byte) >> field.shift) & field.mask) << field.from;
    }
    std::memcpy(codes, &word, sizeof word);
  }

 private:
  struct Field {
    int64_t byte;
    int shift;
    int from;
    uint64_t mask;
  };

  uint64_t flipped_;  // at 8 bits q itself is stored
  int field_count_ = 0;
  Field fields_[7];  // a 7-bit code may lie in seven bytes
};

}  // namespace

int64_t TorchaoPanels::record_bytes() const {
  return group_size * bits + (has_zeros ? 3 : 2) * kParameterBytes;
}

int64_t TorchaoPanels::panel_bytes() const {
  return cols / group_size * record_bytes() + (has_bias ? kParameterBytes : 0);
}

void TorchaoPanels::prefetch_row(int64_t row) const {
  constexpr int64_t kMostBytes = 8 << 10;  // past that, the hardware has seen the pattern
  const int64_t bytes = panel_bytes();
  lowbit::prefetch<lowbit::Cache::kL2>(data, row / kPanelRows * bytes, std::min(bytes, kMostBytes));
}

void TorchaoPanels::decode_row(int64_t row, float* out) const {
  const auto in_panel = int(row % kPanelRows);
  const uint8_t* const panel = data + row / kPanelRows * panel_bytes();

  // The row's codes wait in the last quarter of `out`, which the values reach only when those codes
  // have been read. Two plain passes are what the compiler makes vectors of.
  uint8_t* const codes = reinterpret_cast<uint8_t*>(out) + 3 * cols;
  const EightColumns left(bits, 8 * in_panel);
  const EightColumns right(bits, kTileCodes / 2 + 8 * in_panel);
  const uint8_t* record = panel;
  for (int64_t first = 0; first < cols; first += group_size, record += record_bytes()) {
    for (int64_t col = 0; col < group_size; col += kTileCols) {
      left.unpack(record + col * bits, codes + first + col);
      right.unpack(record + col * bits, codes + first + col + 8);
    }
  }

  const uint8_t* parameters = panel + group_size * bits + 4 * in_panel;
  for (int64_t first = 0; first < cols; first += group_size, parameters += record_bytes()) {
    const auto scale = read<float>(parameters);
    const int zero = has_zeros ? int8_t(read<int32_t>(parameters + 2 * kParameterBytes)) : 0;
    const auto zero_code = float(zero + (1 << (bits - 1)));
    for (int64_t col = first; col < first + group_size; col += kTileCols) {
      uint8_t tile_codes[kTileCols];
      std::memcpy(tile_codes, codes + col, kTileCols);
#pragma GCC unroll 1  // unrolled, it is no longer a loop that GCC makes vectors of
      for (int i = 0; i < kTileCols; ++i) out[col + i] = (float(tile_codes[i]) - zero_code) * scale;
    }
  }
}

}  // namespace lowbit_executorch
