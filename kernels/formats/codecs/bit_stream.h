// Codes of 1 to 8 bits as one little-endian bit stream. For 3 bits:
//
//   bit of byte 0   7 6 | 5 4 3 | 2 1 0      bit of byte 1   7 | 6 5 4 | 3 2 1 | 0
//   code             c2 |  c1   |  c0                       c5 |  c4   |  c3   | c2
#pragma once

#include <type_traits>

#include "kernels/formats/built.h"

namespace lowbit {

template <int Bits>
using BitsTag = std::integral_constant<int, Bits>;

template <int Bits, class Visit>
LOWBIT_VISITING void visit_if_built(Visit& visit) {
  if constexpr (kHasWidth<Bits>) return visit(BitsTag<Bits>{});
  LOWBIT_UNREACHABLE();
}

template <class Visit>
LOWBIT_VISITING void with_bits(int bits, Visit visit) {
  switch (bits) {  // NOLINT(*-missing-default-case)
    case 1: return visit_if_built<1>(visit);
    case 2: return visit_if_built<2>(visit);
    case 3: return visit_if_built<3>(visit);
    case 4: return visit_if_built<4>(visit);
    case 5: return visit_if_built<5>(visit);
    case 6: return visit_if_built<6>(visit);
    case 7: return visit_if_built<7>(visit);
    case 8: return visit_if_built<8>(visit);
  }
  LOWBIT_UNREACHABLE();
}

LOWBIT_INLINE constexpr int64_t stream_bytes(int64_t count, int bits) {
  return (count * bits + 7) >> 3;
}

LOWBIT_INLINE uint8_t read_stream(const uint8_t* stream, int bits, int64_t index) {
  const uint8_t* byte = stream + index * bits / 8;
  const int shift = int(index * bits % 8);
  const int window = byte[0] | (shift + bits > 8 ? byte[1] << 8 : 0);
  return uint8_t((window >> shift) & ((1 << bits) - 1));
}

// The code's bits must be zero beforehand.
LOWBIT_INLINE void write_stream(uint8_t* stream, int bits, int64_t index, uint8_t code) {
  uint8_t* byte = stream + index * bits / 8;
  const int shift = int(index * bits % 8);
  byte[0] |= uint8_t(code << shift);
  if (shift + bits > 8) byte[1] |= uint8_t(code >> (8 - shift));
}

}  // namespace lowbit
