// torchao's table of fields, unrolled at compile time. A run of 16, 8 or 1 bytes is one word, so a
// field moves with one shift and one mask whatever the width.
#include "kernels/formats/codecs/torchao.h"

#include "kernels/cpu/codecs/bit_stream.h"
#include "kernels/cpu/codecs/groups.h"

namespace lowbit::LOWBIT_ISA {
namespace {

template <int Bits, int Block>
struct Unit {
  static constexpr TorchaoUnit kTable = torchao_unit(Bits, Block);
  static constexpr int64_t kRun = kTable.lanes;
  static constexpr int64_t kValues = kTable.value_runs * kRun;
  static constexpr int64_t kByteRuns = kTable.value_runs * Bits / 8;
  static constexpr uint64_t kFlipped = TorchaoCodec::flipped_bits(Bits) * kEachByte;
  using Word = std::conditional_t<kRun == 16, SixteenBytes, uint64_t>;

  LOWBIT_INLINE static Word read(const uint8_t* runs, int64_t run) {
    Word word = {};
    std::memcpy(&word, runs + run * kRun, kRun);
    return word;
  }

  template <int64_t Count>
  LOWBIT_INLINE static void write(const Word (&words)[Count], uint8_t* runs) {
    for (int64_t run = 0; run < Count; ++run) {
      const Word word = words[run] ^ kFlipped;
      std::memcpy(runs + run * kRun, &word, kRun);
    }
  }

  // Calls visit(field, byte run, bit in that run, the field's mask in every byte).
  template <class Visit>
  LOWBIT_INLINE static void for_each_field(Visit visit) {
    int position = 0;
#pragma GCC unroll 14
    for (int i = 0; i < kTable.field_count; ++i) {
      const TorchaoField field = kTable.field(i);
      visit(field, position / 8, position % 8, ((1U << field.width) - 1) * kEachByte);
      position += field.width;
    }
  }

  LOWBIT_INLINE static void unpack(const uint8_t* bytes, uint8_t* codes) {
    Word values[kTable.value_runs] = {};
    for_each_field([&](TorchaoField field, int run, int shift, uint64_t mask) {
      values[field.value_run] |= ((read(bytes, run) >> shift) & mask) << field.from;
    });
    write(values, codes);
  }

  LOWBIT_INLINE static void pack(const uint8_t* codes, uint8_t* bytes) {
    Word stored[kByteRuns] = {};
    for_each_field([&](TorchaoField field, int run, int shift, uint64_t mask) {
      stored[run] |= ((read(codes, field.value_run) >> field.from) & mask) << shift;
    });
    write(stored, bytes);
  }
};

// Calls visit(unit, its first column, its first byte) over a chunk. Chunks start on multiples of
// 128, so cutting one into blocks gives the same blocks as cutting the row.
template <class Visit>
LOWBIT_INLINE void for_each_unit(int width, int64_t count, Visit visit) {
  static_assert(kChunk % 128 == 0);
  with_bits(width, [&]<int Bits>(BitsTag<Bits>) {
    int64_t col = 0;
    const auto blocks_of = [&]<int Block>(Unit<Bits, Block> unit) {
      for (const int64_t end = count / Block * Block; col < end; col += unit.kValues) {
        visit(unit, col, (col >> 3) * Bits);
      }
    };
    blocks_of(Unit<Bits, 128>{});
    blocks_of(Unit<Bits, 64>{});
    blocks_of(Unit<Bits, 32>{});
  });
}

struct TorchaoVectors : TorchaoCodec {
  static constexpr StagedElements kStaged = StagedElements::kBytesLessZero;
  static constexpr Choices kStagedWidths = {1, 2, 3, 4, 5, 6, 7, 8};
  using CodeMap = Unchanged;
  static constexpr Fitting kFitting = Fitting::kByLanes;
  using TorchaoCodec::TorchaoCodec;

  void unpack(int64_t col, int64_t count, uint8_t* codes) const {
    const uint8_t* bytes = data + (col >> 3) * bits;
    for_each_unit(bits, count, [=](auto unit, int64_t first, int64_t byte) {
      unit.unpack(bytes + byte, codes + first);
    });
  }

  static F32 values(const uint8_t* codes, const Params& params) {
    return zero_point_values(codes, params);
  }

  LaneEncoders fit_lanes(int64_t first, const LaneStats& stats,
                         const QuantizeOptions& options) const {
    const F32 low = lesser(stats.low, F32{});
    const F32 high = greater(stats.high, F32{});
    const float highest = -lowest() - 1;
    F32 scale = {};
    switch (options.recipe) {
      case Recipe::kAsymmetric: scale = (high - low) / largest_code(bits); break;
      case Recipe::kSymmetric: scale = stats.peak() / (largest_code(bits) / 2); break;
      case Recipe::kSymmetricNoClip: scale = greater(low / lowest(), high / highest); break;
      case Recipe::kNone:
      case Recipe::kTriton:
      case Recipe::kTorch:
      case Recipe::kCuda: LOWBIT_UNREACHABLE();
    }
    scale = greater(scale, splat(kSmallestNormal));
    const F32 zero =
        options.recipe == Recipe::kAsymmetric ? nearest_code(-low / scale, bits) : splat(-lowest());
    store(scales + 4 * first, scale);
    if (zeros != nullptr) narrow_to_i8(zeros + first, round_to_int(zero + lowest()));
    return {!any(scale == kInfinity), 1 / scale, F32{}, zero};
  }

  U8 codes_of(const FourVectors& x, const Encoder& encoder) const {
    return affine_codes(x, encoder, bits);
  }

  void pack(int64_t col, int64_t count, const uint8_t* codes) const {
    uint8_t* bytes = data + (col >> 3) * bits;
    for_each_unit(bits, count, [=](auto unit, int64_t first, int64_t byte) {
      unit.pack(codes + first, bytes + byte);
    });
  }
};

}  // namespace

const ChunkCodec& chunk_codec(CodecTag<TorchaoCodec> /*tag*/, const Matrix& matrix) {
  return group_chunks<TorchaoVectors>(matrix);
}

}  // namespace lowbit::LOWBIT_ISA
