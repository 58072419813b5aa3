// Fetches torchao's shuffled codes (see codecs/torchao_bits.h). A step's bits are spread over its
// whole unit, so a thread loads all of that, as its neighbours do, and takes out its own.
#pragma once

#include "kernels/formats/codecs/torchao_bits.h"
#include "kernels/gpu/readers/row_readers.h"

namespace lowbit::gpu {

template <int Bits>
struct ShuffledCodes {
  using Type = ByteCodes<Bits>;
  static constexpr bool kInSlabs = false;
  // Of the widest unit, which a row has until its last 128 columns.
  static constexpr int kUnitSteps = Bits % 2 == 0 ? 2 : 4;
  static constexpr int kWords = kUnitSteps * Bits;
  static constexpr int kRowsInFlight = kWords <= 4 ? 4 : 2;

  static bool suits(const Matrix& matrix) {
    return matrix.format.bits == Bits && matrix.format.code_order == CodeOrder::kShuffled;
  }

  using Fetched = Window<kWords>;

  // Of the step's whole unit.
  LOWBIT_DEVICE static int bytes_of(const StepSource& source, int step) {
    return 4 * Bits * steps_in_unit(source, step);
  }

  template <Extent Kind>
  LOWBIT_DEVICE static Fetched fetch(const StepSource& source, const StepPlace<false>& place,
                                     int64_t row) {
    const int within = place.step() & (steps_in_unit(source, place.step()) - 1);
    Fetched window;
    window.template fetch<Kind>(place.codes(row, -4 * Bits * within),
                                bytes_of(source, place.step()));
    return window;
  }

  template <int Rows, class Step>
  LOWBIT_DEVICE static void take(const StepSource& source, int step, const Fetched (&fetched)[Rows],
                                 Step (&steps)[Rows]) {
    const int span = steps_in_unit(source, step);
    const int within = step & (span - 1);
    uint32_t words[Rows][kWords];
    LOWBIT_UNROLL
    for (int i = 0; i < Rows * kWords; ++i)
      words[i / kWords][i % kWords] = fetched[i / kWords].word(i % kWords);
    // Each case has its own constants, and a wave goes through them one after another.
    if (span == 1) return take_from<32, 0>(words, steps);
    if (span == 2)
      return within == 0 ? take_from<64, 0>(words, steps) : take_from<64, 1>(words, steps);
    if constexpr (kUnitSteps == 4) {
      if (within < 2)
        return within == 0 ? take_from<128, 0>(words, steps) : take_from<128, 1>(words, steps);
      return within == 2 ? take_from<128, 2>(words, steps) : take_from<128, 3>(words, steps);
    }
  }

 private:
  LOWBIT_DEVICE static int steps_in_unit(const StepSource& source, int step) {
    if ((step | (kUnitSteps - 1)) <= source.last_step) return kUnitSteps;
    return (step | 1) <= source.last_step ? 2 : 1;
  }

  template <int Block, int Within, int Rows, class Step>
  LOWBIT_DEVICE static void take_from(const uint32_t (&words)[Rows][kWords], Step (&steps)[Rows]) {
    constexpr int kLanes = torchao_unit(Bits, Block).lanes;
    LOWBIT_UNROLL
    for (int row = 0; row < Rows; ++row) {
      uint32_t(&quads)[kQuads] = steps[row].codes.words;
      if constexpr (kLanes == 1) {
        take_from_single_lanes(words[row], quads);
      } else {
        LOWBIT_UNROLL
        for (int quad = 0; quad < kQuads; ++quad) {
          const int col = Within * kCols + 4 * quad;
          quads[quad] = value_run<Block>(col / kLanes, [&](int byte_run) {
            return words[row][(byte_run * kLanes + col % kLanes) / 4];
          });
        }
      }
    }
  }

  // Four lanes of a run of values, from four_of(each run of bytes).
  template <int Block, class FourOf>
  LOWBIT_DEVICE static uint32_t value_run(int run, FourOf four_of) {
    constexpr TorchaoUnit kUnit = torchao_unit(Bits, Block);
    uint32_t codes = 0;
    int position = 0;
    LOWBIT_UNROLL
    for (int i = 0; i < kUnit.field_count; ++i) {
      const TorchaoField field = kUnit.field(i);
      if (field.value_run == run) {
        const uint32_t mask = ((1U << field.width) - 1) * kEachByte << field.from;
        const int down = position % 8 - field.from;
        const uint32_t bytes = four_of(position / 8);
        codes |= (down >= 0 ? bytes >> down : bytes << -down) & mask;
      }
      position += field.width;
    }
    return codes;
  }

  // The step is four units of eight values, and those four serve as the lanes.
  LOWBIT_DEVICE static void take_from_single_lanes(const uint32_t* words,
                                                   uint32_t (&quads)[kQuads]) {
    uint32_t runs[8];
    LOWBIT_UNROLL
    for (int run = 0; run < 8; ++run) {
      runs[run] = value_run<32>(run, [&](int byte) { return gather(words, byte, Bits); });
    }
    LOWBIT_UNROLL
    for (int quad = 0; quad < kQuads; ++quad)
      quads[quad] = gather(runs, quad % 2 * 16 + quad / 2, 4);
  }

  // Four bytes of an array, `stride` apart.
  LOWBIT_DEVICE static uint32_t gather(const uint32_t* words, int first, int stride) {
    const auto two_from = [&](int a) {
      const int b = a + stride;
      return pick_bytes(words[a / 4], words[b / 4], a % 4 + (4 + b % 4) * 16);
    };
    return pick_bytes(two_from(first), two_from(first + 2 * stride), 0x5410);
  }
};

}  // namespace lowbit::gpu
