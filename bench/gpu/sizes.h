// How large the benchmark's problems are, and how closely it checks and times them.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <vector>

namespace bench {

struct Shape {
  int64_t n;
  int64_t k;
};

struct Sizes {
  int64_t streamed_bytes;       // of a table, and of the copies of a matrix that calls rotate among
  std::vector<Shape> matrices;  // every format gets the first
  std::vector<int64_t> batches;
  Shape expert;
  int64_t experts;
  int64_t choices;  // experts for each token
  std::vector<int64_t> tokens;

  int64_t checked_values = std::numeric_limits<int64_t>::max();  // beyond this, rows are sampled
  int checked_calls = 1;
  int rounds = 0;  // of timing
};

inline const std::map<std::string, Sizes> kSizes = {
    // Llama's layers, and ten times an H100's L2.
    {"full",
     {.streamed_bytes = 512 << 20,
      .matrices = {{7168, 8192}, {1280, 8192}, {16384, 16384}},
      .batches = {1, 2, 4, 8, 16, 32, 64, 256, 2048},
      .expert = {2048, 4096},
      .experts = 32,
      .choices = 8,
      .tokens = {1, 16, 256},
      .checked_values = 1 << 18,
      .rounds = 5}},
    // Grids that fill the chip and end in part of a tile. A race may show in one value of one call.
    {"ragged",
     {.streamed_bytes = 16 << 20,
      .matrices = {{8208, 4352}, {20011, 768}},
      .batches = {1, 2, 3, 4, 5, 6, 7, 8, 13, 33, 100, 515},
      .expert = {1040, 2304},
      .experts = 19,
      .choices = 3,
      .tokens = {1, 7, 300},
      .checked_calls = 3}},
    // For compute-sanitizer: few blocks, but a K long enough to reuse each stage of a pipeline.
    {"small",
     {.streamed_bytes = 64 << 10,
      .matrices = {{400, 2304}},
      .batches = {1, 7, 70},
      .expert = {48, 1280},
      .experts = 5,
      .choices = 2,
      .tokens = {1, 21}}},
    // For the shim, so that every line of this program has run before it meets a GPU.
    {"tiny",
     {.streamed_bytes = 4 << 10,
      .matrices = {{16, 256}},
      .batches = {1, 17},
      .expert = {16, 256},
      .experts = 3,
      .choices = 2,
      .tokens = {3},
      .checked_values = 256,
      .rounds = 1}},
};

}  // namespace bench
