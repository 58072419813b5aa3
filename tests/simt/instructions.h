// The matrix instructions, D += A * B, from the vendors' tables of where each element lies. These
// formulas are written apart from the kernels' own, and a test holds them to those tables.
#pragma once

#include <span>

#include "tests/simt/block.h"

#pragma GCC visibility push(default)

namespace simt {

struct Position {
  int row;
  int col;
};

// A slot counts a lane's elements through its registers, from the lowest bits of the first.
struct Layout {
  int lanes;
  int m;  // D is m x n
  int n;
  int k;
  int element_bits;
  int a_slots;
  int b_slots;
  Position (*a)(int lane, int slot);
  Position (*b)(int lane, int slot);
  Position (*d)(int lane, int slot);
};

extern const Layout kMmaM16n8k16;
extern const Layout kMmaM16n8k32;
extern const Layout kMfma16x16x16;
extern const Layout kMfma16x16x32;
extern const Layout kMfma32x32x16;
extern const Layout kWmma16x16x16;

enum class Element { kF16, kBF16, kE4m3, kE4m3Fnuz };

struct Instruction {
  const Layout& layout;
  Element element;
};

// False if lanes that must hold the same element do not.
bool execute(const Instruction& instruction, std::span<const Registers> lanes);

}  // namespace simt

#pragma GCC visibility pop
