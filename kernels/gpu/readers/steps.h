// A step of a quantized row in registers: its codes, and the parameters of its one or two groups.
// A kernel takes its numbers in one of three ways.
//
//   value(col)       exactly what the scalar codec gives
//   summand(col)     cheaper, for sums: value = summand * scale(col) + bias(group)
//   operands(quad)   if kHasIntegers, four signed bytes for dot_bytes():
//                    value = (operand - operand_zero()) * operand_scale(group) + bias(group)
#pragma once

#include "kernels/formats/elements/levels.h"
#include "kernels/gpu/common/fp8_pairs.h"
#include "kernels/gpu/readers/codes.h"

namespace lowbit::gpu {

template <class StepCodes, int Groups>
struct ScaledStep {
  using CodeType = StepCodes;
  static constexpr int kGroups = Groups;
  static constexpr bool kHasBias = false;
  static constexpr bool kHasIntegers = false;
  static constexpr bool kHasLevels = false;

  StepCodes codes;
  float scales[Groups];

  LOWBIT_DEVICE static constexpr int group_of(int col) { return col * Groups / kCols; }
  LOWBIT_DEVICE float scale(int col) const { return scales[group_of(col)]; }
};

template <class StepCodes, int Groups>
struct IntegerStep : ScaledStep<StepCodes, Groups> {
  static constexpr bool kHasIntegers = true;
  // Only codes of 8 bits need moving to fit a signed byte.
  static constexpr uint32_t kMiddle = StepCodes::kBits == 8 ? 0x80 : 0;

  LOWBIT_DEVICE uint32_t operands(int quad) const {
    return this->codes.quad(quad) ^ kMiddle * kEachByte;
  }
};

template <class StepCodes, int Groups = 1>
struct ZeroPointStep : IntegerStep<StepCodes, Groups> {
  int zero;

  LOWBIT_DEVICE float summand(int col) const { return this->codes.minus(col, float(zero)); }
  LOWBIT_DEVICE float value(int col) const { return summand(col) * this->scale(col); }
  LOWBIT_DEVICE int operand_zero() const { return zero - int(this->kMiddle); }
  LOWBIT_DEVICE float operand_scale(int group) const { return this->scales[group]; }
};

// Codes are not centred, since FBGEMM stores a constant row as codes of 0 under a scale of 1:
// taking a middle off them and adding it back would round a small bias away.
//
// With `Tiny`, scales are divided by kTinyUnit, which needs them to be in f16's range or near it.
template <class StepCodes, int Groups = 1, bool Tiny = true>
struct BiasedStep : IntegerStep<StepCodes, Groups> {
  static constexpr bool kHasBias = true;

  float biases[Groups];

  LOWBIT_DEVICE void set(int group, float scale, float bias) {
    this->scales[group] = scale;
    biases[group] = bias;
  }

  LOWBIT_DEVICE float scale(int col) const {
    return this->scales[this->group_of(col)] * (Tiny ? StepCodes::tiny_factor(col) / kTinyUnit : 1);
  }
  LOWBIT_DEVICE float bias(int group) const { return biases[group]; }
  LOWBIT_DEVICE float summand(int col) const {
    return Tiny ? this->codes.tiny(col) : this->codes.minus(col, 0);
  }
  // GGUF's codec multiplies and then adds, but its product is exact, so that gives the same.
  LOWBIT_DEVICE float value(int col) const {
    return fused(summand(col), scale(col), biases[this->group_of(col)]);
  }
  LOWBIT_DEVICE int operand_zero() const { return -int(this->kMiddle); }
  LOWBIT_DEVICE float operand_scale(int group) const { return this->scales[group]; }
};

// A block's levels. The 16 floats are in 16 banks, so no lookup waits for another.
struct alignas(256) SharedLevels {
  float values[kLevelCount];
  uint8_t operands[kLevelCount];  // if they are whole numbers
};

LOWBIT_DEVICE SharedLevels& shared_levels() {
  LOWBIT_SHARED SharedLevels levels;
  return levels;
}

// With two groups it is NVFP4, whose levels and scales are not doubled and halved as the others'
// are.
template <Elements Type, Order Ordering, int Groups = 1>
struct LevelStep : ScaledStep<Codes<4, Ordering>, Groups> {
  static constexpr Elements kElements = Type;
  static constexpr bool kHasLevels = true;
  static constexpr bool kHasIntegers = Type != Elements::kNf4;

  LOWBIT_DEVICE float summand(int col) const {
    return this->codes.level_in(shared_levels().values, col);
  }
  LOWBIT_DEVICE float value(int col) const { return summand(col) * this->scale(col); }

  LOWBIT_DEVICE uint32_t operands(int quad) const {
    return this->codes.quad_in(load_wide(shared_levels().operands).words, quad);
  }
  LOWBIT_DEVICE static int operand_zero() { return 0; }
  LOWBIT_DEVICE float operand_scale(int group) const {
    return this->scales[group] * (Groups == 2 ? 0.5F : 1);
  }
};

template <Elements Type>
struct Fp8Step : ScaledStep<Codes<8>, 1> {
  static constexpr Elements kElements = Type;

  LOWBIT_DEVICE float summand(int col) const {
    return f16_in_pair(widen_fp8_pair<Type>(codes.words[col / 4], col % 4 / 2), col % 2);
  }
  LOWBIT_DEVICE float value(int col) const { return summand(col) * scales[0]; }
};

// DeepSpeed's code / scale + minimum, with each result rounded to `Type`. A byte over a 16-bit
// float is never within an f32's error of halfway between two of them, so multiplying by the
// reciprocal rounds as dividing would. A test tries every pair.
template <class StepCodes, DType Type>
struct QuotientStep : ScaledStep<StepCodes, 1> {
  float reciprocal;
  float range_factor;  // keeps a bf16 scale's reciprocal a normal number
  uint32_t minimums;

  LOWBIT_DEVICE void set(uint32_t scale_bits, uint32_t minimum_bits) {
    const float scale = float_in_pair<Type>(scale_bits, 0);
    minimums = pick_bytes(minimum_bits, 0, 0x1010);
    if constexpr (Type == DType::kF16) {
      reciprocal = 1 / scale * (1 / kTinyUnit);
    } else {
      range_factor = abs(scale) < 1 ? 0x1p32F : 0x1p-32F;
      reciprocal = 1 / (scale * range_factor) * (1 / kTinyUnit);
    }
  }

  // The values of an even column and the next.
  LOWBIT_DEVICE uint32_t pair(int col) const {
    const uint32_t quotients = round_pair<Type>(quotient(col), quotient(col + 1));
    if constexpr (Type == DType::kF16) {
      return fma_pairs<Type>(quotients, 0x3C00 * kEachHalf, minimums);
    } else {
      const float minimum = float_in_pair<Type>(minimums, 0);
      return round_pair<Type>(float_in_pair<Type>(quotients, 0) + minimum,
                              float_in_pair<Type>(quotients, 1) + minimum);
    }
  }

  LOWBIT_DEVICE float value(int col) const { return float_in_pair<Type>(pair(col & ~1), col % 2); }
  LOWBIT_DEVICE float summand(int col) const { return value(col); }
  LOWBIT_DEVICE static float scale(int /*col*/) { return 1; }

 private:
  LOWBIT_DEVICE float quotient(int col) const {
    const float product = this->codes.tiny(col) * (reciprocal * StepCodes::tiny_factor(col));
    return Type == DType::kF16 ? product : product * range_factor;
  }
};

// A step that has been decoded already.
struct DecodedStep {
  static constexpr int kGroups = 1;
  static constexpr bool kHasBias = false;
  static constexpr bool kHasIntegers = false;
  static constexpr bool kHasLevels = false;

  Values values;

  LOWBIT_DEVICE static constexpr int group_of(int /*col*/) { return 0; }
  LOWBIT_DEVICE static float scale(int /*col*/) { return 1; }
  LOWBIT_DEVICE float value(int col) const { return values[col]; }
  LOWBIT_DEVICE float summand(int col) const { return values[col]; }
};

// Word `i` of a step's values as `Type`.
template <DType Type, class Step>
LOWBIT_DEVICE uint32_t word_of_values(const Step& step, int i) {
  if constexpr (Type == DType::kF32)
    return bits_of(step.value(i));
  else
    return round_pair<Type>(step.value(2 * i), step.value(2 * i + 1));
}

template <DType Type, class StepCodes>
LOWBIT_DEVICE uint32_t word_of_values(const QuotientStep<StepCodes, Type>& step, int i) {
  return step.pair(2 * i);
}

}  // namespace lowbit::gpu
