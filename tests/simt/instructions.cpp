#include "tests/simt/instructions.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace simt {
namespace {

constexpr int kMostOperands = 512;  // m * k, or k * n
constexpr int kMostSide = 32;

// NVIDIA: each register holds `Run` neighbouring columns of K.
template <int Run>
Position mma_a(int lane, int slot) {
  const int reg = slot / Run;
  return {(lane >> 2) + (reg & 1) * 8, (reg >> 1) * 4 * Run + (lane & 3) * Run + slot % Run};
}
template <int Run>
Position mma_b(int lane, int slot) {
  return {slot / Run * 4 * Run + (lane & 3) * Run + slot % Run, lane >> 2};
}
Position mma_d(int lane, int slot) {
  return {(lane >> 2) + (slot >> 1) * 8, (lane & 3) * 2 + (slot & 1)};
}

template <int Run>
Position mfma_a(int lane, int slot) {
  return {lane & 15, (lane >> 4) * Run + slot};
}
template <int Run>
Position mfma_b(int lane, int slot) {
  return {(lane >> 4) * Run + slot, lane & 15};
}

Position wide_mfma_a(int lane, int slot) { return {lane & 31, (lane >> 5) * 8 + slot}; }
Position wide_mfma_b(int lane, int slot) { return {(lane >> 5) * 8 + slot, lane & 31}; }
Position wide_mfma_d(int lane, int slot) {
  return {(slot & 3) + (lane >> 5) * 4 + (slot >> 2) * 8, lane & 31};
}

Position wmma_a(int lane, int slot) { return {lane & 15, slot}; }
Position wmma_b(int lane, int slot) { return {slot, lane & 15}; }
Position wmma_d(int lane, int slot) { return {slot * 2 + (lane >> 4), lane & 15}; }

float value_of(Element element, unsigned bits) {
  constexpr int kFractionBits[] = {10, 7, 3, 3};
  constexpr int kBias[] = {15, 127, 7, 8};
  const bool is_byte = element >= Element::kE4m3;
  const unsigned sign = is_byte ? 0x80 : 0x8000;
  const int fraction_bits = kFractionBits[int(element)];
  const unsigned magnitude = bits & (sign - 1);
  const unsigned exponent = magnitude >> fraction_bits;
  const unsigned fraction = magnitude & ((1U << fraction_bits) - 1);
  if (element == Element::kE4m3 ? magnitude == 0x7F : element == Element::kE4m3Fnuz && bits == sign)
    return NAN;
  float value = std::ldexp(float(fraction + (exponent > 0 ? 1U << fraction_bits : 0)),
                           int(std::max(exponent, 1U)) - kBias[int(element)] - fraction_bits);
  if (!is_byte && exponent == (sign - 1) >> fraction_bits) value = fraction == 0 ? INFINITY : NAN;
  return (bits & sign) != 0 ? -value : value;
}

// An instruction's positions and values, worked out once.
struct Tables {
  const Instruction* instruction;
  std::vector<float> values;
  std::vector<int> a;  // by lane and then slot: a place in a [k][m] array
  std::vector<int> b;
  std::vector<int> d;  // in a [m][m] array

  explicit Tables(const Instruction& of) : instruction(&of), values(1 << of.layout.element_bits) {
    const Layout& layout = of.layout;
    for (unsigned bits = 0; bits < values.size(); ++bits) values[bits] = value_of(of.element, bits);
    for (int lane = 0; lane < layout.lanes; ++lane) {
      for (int i = 0; i < layout.a_slots; ++i)
        a.push_back(layout.a(lane, i).col * layout.m + layout.a(lane, i).row);
      for (int i = 0; i < layout.b_slots; ++i)
        b.push_back(layout.b(lane, i).row * layout.m + layout.b(lane, i).col);
      for (int i = 0; i < layout.m * layout.n / layout.lanes; ++i) {
        d.push_back(layout.d(lane, i).row * layout.m + layout.d(lane, i).col);
      }
    }
  }
};

const Tables& tables_of(const Instruction& instruction) {
  static std::vector<Tables> known;
  for (const Tables& tables : known) {
    if (tables.instruction == &instruction) return tables;
  }
  return known.emplace_back(instruction);
}

template <int Side>
void multiply(const float* a, const float* b, int depth, float* products) {
  for (int row = 0; row < Side; ++row) {
    float sums[Side] = {};
    for (int k = 0; k < depth; ++k) {
      for (int col = 0; col < Side; ++col) sums[col] += a[k * Side + row] * b[k * Side + col];
    }
    std::ranges::copy(sums, products + row * Side);
  }
}

}  // namespace

const Layout kMmaM16n8k16 = {32, 16, 8, 16, 16, 8, 4, mma_a<2>, mma_b<2>, mma_d};
const Layout kMmaM16n8k32 = {32, 16, 8, 32, 8, 16, 8, mma_a<4>, mma_b<4>, mma_d};
const Layout kMfma16x16x16 = {64, 16, 16, 16, 16, 4, 4, mfma_a<4>, mfma_b<4>, mfma_b<4>};
const Layout kMfma16x16x32 = {64, 16, 16, 32, 8, 8, 8, mfma_a<8>, mfma_b<8>, mfma_b<4>};
const Layout kMfma32x32x16 = {64, 32, 32, 16, 8, 8, 8, wide_mfma_a, wide_mfma_b, wide_mfma_d};
const Layout kWmma16x16x16 = {32, 16, 16, 16, 16, 16, 16, wmma_a, wmma_b, wmma_d};

bool execute(const Instruction& instruction, std::span<const Registers> lanes) {
  const Layout& layout = instruction.layout;
  const Tables& tables = tables_of(instruction);
  if (std::ssize(lanes) != layout.lanes) return false;
  for (int lane = 16; lane < layout.lanes && &layout == &kWmma16x16x16; ++lane) {
    const Registers& twin = lanes[lane - 16];
    if (!std::equal(twin.a, twin.a + 8, lanes[lane].a) ||
        !std::equal(twin.b, twin.b + 8, lanes[lane].b))
      return false;
  }
  float a[kMostOperands] = {};
  float b[kMostOperands] = {};
  const auto scatter = [&](const uint32_t* words, int slots, const int* places, float* matrix) {
    for (int slot = 0, bit = 0; slot < slots; ++slot, bit += layout.element_bits) {
      matrix[places[slot]] =
          tables.values[words[bit >> 5] >> (bit & 31) & (tables.values.size() - 1)];
    }
  };
  for (int lane = 0; lane < layout.lanes; ++lane) {
    scatter(lanes[lane].a, layout.a_slots, &tables.a[lane * layout.a_slots], a);
    scatter(lanes[lane].b, layout.b_slots, &tables.b[lane * layout.b_slots], b);
  }
  float products[kMostSide * kMostSide];
  (layout.m == 16 ? multiply<16> : multiply<kMostSide>)(a, b, layout.k, products);
  const int d_slots = layout.m * layout.n / layout.lanes;
  for (int lane = 0; lane < layout.lanes; ++lane) {
    for (int slot = 0; slot < d_slots; ++slot)
      lanes[lane].d[slot] += products[tables.d[lane * d_slots + slot]];
  }
  return true;
}

}  // namespace simt
