// Loops that do nothing but use one resource, to time beside the kernels. They are built for the
// processor at hand, which needs at least AVX2.
#pragma once

#include <cstdint>

namespace bench {

// Reads each byte once. `count` is a multiple of 256.
void read_bytes(const uint8_t* bytes, int64_t count);

// Does this many int8 multiply-adds in registers, with vpdpbusd, or else vpmaddubsw and an add.
void multiply_int8(int64_t count);

// Likewise in f32, with fused multiply-adds.
void multiply_f32(int64_t count);

}  // namespace bench
