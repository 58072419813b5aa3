// A step of x as integers, for dot_bytes() with integer weights.
//
// int8 activations are one signed digit for each column. Floats are three, in base 256, under a
// power of two that gives the step's peak 22 bits. That holds a bf16 exactly down to 2^-14 of the
// peak, and costs a third of the instructions of making floats of the weights.
//
//   x = (top + middle / 2^8 + low / 2^16) * scale
#pragma once

#include "kernels/gpu/common/floats.h"

namespace lowbit::gpu {

struct alignas(kPacketBytes) Digits {
  static constexpr float kLowUnit = 0x1p-16F;

  Packet top[2];
  Packet middle[2];
  Packet low[2];
  // For each group of the weights: the sum of the top digits, that of 256 * middle + low, both of
  // those together as a float, and the scale.
  Packet totals[2];
  Packet padding;  // as a SharedStep has

  // From int8 codes, which are whole floats.
  template <int Groups>
  LOWBIT_DEVICE void set_codes(const Values& codes, float scale) {
    uint32_t quads[kQuads];
    LOWBIT_UNROLL
    for (int quad = 0; quad < kQuads; ++quad) {
      const auto two_from = [&](int col) {
        return pick_bytes(bits_of(codes[col] + kRoundingAnchor),
                          bits_of(codes[col + 1] + kRoundingAnchor), 0x40);
      };
      quads[quad] = pick_bytes(two_from(4 * quad), two_from(4 * quad + 2), 0x5410);
    }
    put(top, quads);
    LOWBIT_UNROLL
    for (int group = 0; group < Groups; ++group)
      put_totals(group, total<Groups>(quads, group), 0, scale);
  }

  // A step that is not finite gets a NaN scale.
  template <int Groups>
  LOWBIT_DEVICE void set_floats(const Values& x) {
    float peak = 0;
    LOWBIT_UNROLL
    for (const float value : x) peak = max_or_nan(peak, abs(value));
    // Adding 0x80 to each lower digit makes it unsigned, so that it takes nothing from the next.
    // The peak is given a margin for that, and the top digit has the anchor's 0x40.
    constexpr float kAnchor = kRoundingAnchor + 0x8080;
    const int exponent = max(int((bits_of(peak) + (1U << 18)) >> kFloatFractionBits), 22);
    const float multiplier = float_of(uint32_t(127 + 21 + 127 - exponent) << kFloatFractionBits);
    const float scale =
        is_finite(peak) ? float_of(uint32_t(exponent - 5) << kFloatFractionBits) : kNaN;
    uint32_t tops[kQuads];
    uint32_t middles[kQuads];
    uint32_t lows[kQuads];
    LOWBIT_UNROLL
    for (int quad = 0; quad < kQuads; ++quad) {
      uint32_t fixed[4];
      for (int i = 0; i < 4; ++i) fixed[i] = bits_of(fused(x[4 * quad + i], multiplier, kAnchor));
      const uint32_t first = pick_bytes(fixed[0], fixed[1], 0x5140);
      const uint32_t second = pick_bytes(fixed[2], fixed[3], 0x5140);
      const uint32_t top_bytes = pick_bytes(pick_bytes(fixed[0], fixed[1], 0x62),
                                            pick_bytes(fixed[2], fixed[3], 0x62), 0x5410);
      lows[quad] = pick_bytes(first, second, 0x5410) ^ 0x80 * kEachByte;
      middles[quad] = pick_bytes(first, second, 0x7632) ^ 0x80 * kEachByte;
      tops[quad] = (top_bytes + 0x40 * kEachByte) ^ 0x80 * kEachByte;
    }
    put(top, tops);
    put(middle, middles);
    put(low, lows);
    LOWBIT_UNROLL
    for (int group = 0; group < Groups; ++group) {
      put_totals(group, total<Groups>(tops, group),
                 256 * total<Groups>(middles, group) + total<Groups>(lows, group), scale);
    }
  }

  // Adds the step's product with each row of weights to that row's sum. The zero point is taken off
  // in integers, so a weight of 0 adds exactly 0.
  template <class Step, int Rows>
  LOWBIT_DEVICE void multiply(const Step (&steps)[Rows], const uint32_t (&operands)[Rows][kQuads],
                              bool has_three, float (&sums)[Rows]) const {
    int lower[Rows][Step::kGroups] = {};
    int upper[Rows][Step::kGroups] = {};
    if (has_three) {
      add_dots(middle, operands, lower);
      LOWBIT_UNROLL
      for (int i = 0; i < Rows * Step::kGroups; ++i)
        lower[i / Step::kGroups][i % Step::kGroups] *= 256;
      add_dots(low, operands, lower);
    }
    add_dots(top, operands, upper);
    LOWBIT_UNROLL
    for (int group = 0; group < Step::kGroups; ++group) {
      const Packet own = load_wide(totals + group);
      LOWBIT_UNROLL
      for (int row = 0; row < Rows; ++row) {
        const int zero = steps[row].operand_zero();
        const float dot = fused(float(lower[row][group] - zero * int(own.words[1])), kLowUnit,
                                float(upper[row][group] - zero * int(own.words[0])));
        float product = dot * steps[row].operand_scale(group);
        if constexpr (Step::kHasBias)
          product = fused(float_of(own.words[2]), steps[row].bias(group), product);
        sums[row] = fused(product, float_of(own.words[3]), sums[row]);
      }
    }
  }

 private:
  LOWBIT_DEVICE static void put(Packet (&to)[2], const uint32_t (&quads)[kQuads]) {
    store_wide(to, {{quads[0], quads[1], quads[2], quads[3]}});
    store_wide(to + 1, {{quads[4], quads[5], quads[6], quads[7]}});
  }

  template <int Groups>
  LOWBIT_DEVICE static int total(const uint32_t (&quads)[kQuads], int group) {
    int sum = 0;
    LOWBIT_UNROLL
    for (int i = 0; i < kQuads / Groups; ++i)
      sum = dot_bytes(quads[group * kQuads / Groups + i], kEachByte, sum);
    return sum;
  }

  LOWBIT_DEVICE void put_totals(int group, int upper, int lower, float scale) {
    const float both = fused(float(lower), kLowUnit, float(upper));
    store_wide(totals + group, {{uint32_t(upper), uint32_t(lower), bits_of(both), bits_of(scale)}});
  }

  template <int Rows, int Groups>
  LOWBIT_DEVICE static void add_dots(const Packet (&digit)[2],
                                     const uint32_t (&operands)[Rows][kQuads],
                                     int (&dots)[Rows][Groups]) {
    const Packet packets[] = {load_wide(digit), load_wide(digit + 1)};
    LOWBIT_UNROLL
    for (int quad = 0; quad < kQuads; ++quad) {
      LOWBIT_UNROLL
      for (int row = 0; row < Rows; ++row) {
        int& dot = dots[row][quad * Groups / kQuads];
        dot = dot_bytes(operands[row][quad], packets[quad / 4].words[quad % 4], dot);
      }
    }
  }
};

static_assert(sizeof(Digits) == sizeof(SharedStep));

}  // namespace lowbit::gpu
