// A block's tile of sums on the matrix cores: how its waves share it, and how it is written.
#pragma once

#include "kernels/gpu/matmul/gemm.h"

namespace lowbit::gpu {

// Four waves go across the weight rows, which are A, and x's rows are B. With `MayGoDown`, where
// waves are narrow and the tile is large, two go down the rows of x, to halve each one's sums.
template <class Core, int TileM, int TileN, bool MayGoDown = false>
struct Waves {
  LOWBIT_INLINE static constexpr int down(int wave) {
    return MayGoDown && wave == 32 && TileM * TileN >= 64 * 128 ? 2 : 1;
  }
  LOWBIT_INLINE static constexpr int threads(int wave) { return 4 * down(wave) * wave; }

  static constexpr int kSide = Core::kSide;
  static constexpr int kBlockThreads = threads(kWave);
  static constexpr int kTilesN = TileN / kSide / 4;  // for each wave
  static constexpr int kTilesM = TileM / kSide / down(kWave);

  // write() takes this much of dynamic_shared(), on any chip.
  static constexpr int kWritingBytes = 32 * (TileN + 4) * sizeof(float);

  using Sums = float[kTilesN][kTilesM][Core::kSums];

  LOWBIT_DEVICE static int lane() { return thread_index() % kWave; }
  LOWBIT_DEVICE static int wave() { return thread_index() / kWave; }
  LOWBIT_DEVICE static int first_weight_row(int tile) {
    return (wave() % 4 * kTilesN + tile) * kSide;
  }
  LOWBIT_DEVICE static int first_x_row(int tile) {
    return (tile * down(kWave) + wave() / 4) * kSide;
  }

  // Goes through shared memory, so that neighbours write side by side.
  LOWBIT_DEVICE static void write(const Sums& sums, const Output& output, const BlockWork& work) {
    constexpr int kRows = kSide * down(kWave);
    static_assert(kRows <= 32);
    auto* shared = reinterpret_cast<float(*)[TileN + 4]>(dynamic_shared());
    LOWBIT_NO_UNROLL
    for (int turn = 0; turn < kTilesM && turn * kRows < work.rows_left; ++turn) {
      barrier();
      LOWBIT_UNROLL
      for (int tile = 0; tile < kTilesN * kTilesM; ++tile) {
        if (tile / kTilesN != turn) continue;
        LOWBIT_UNROLL
        for (int s = 0; s < Core::kSums; ++s) {
          const int n = first_weight_row(tile % kTilesN) + Core::a_row_of_sum(lane(), s);
          shared[first_x_row(0) + Core::b_row_of_sum(lane(), s)][n] =
              sums[tile % kTilesN][tile / kTilesN][s];
        }
      }
      barrier();
      for_each_output(output, work, kRows * turn, kRows, [&](int row, int64_t n) {
        const float sum = shared[row % kRows][n - work.top_n];
        if (output.splits > 1)
          output.partial(work.split, work.top_m + row, n) = sum;
        else
          output.finish(work.out_row(row), n, sum, work.expert);
      });
    }
    if (output.splits > 1) add_splits(output, work);
  }

 private:
  // Calls visit(row of the tile, column of out).
  template <class Visit>
  LOWBIT_DEVICE static void for_each_output(const Output& output, const BlockWork& work, int first,
                                            int count, Visit visit) {
    const int64_t n = work.top_n + thread_index() % TileN;
    const auto end = int(min<int64_t>(first + count, work.rows_left));
    LOWBIT_NO_UNROLL
    for (int row = first + thread_index() / TileN; row < end && n < output.out.cols;
         row += kBlockThreads / TileN) {
      visit(row, n);
    }
  }

  LOWBIT_DEVICE static void add_splits(const Output& output, const BlockWork& work) {
    LOWBIT_SHARED bool is_last;
    device_fence();
    barrier();
    if (thread_index() == 0) {
      device_fence();
      is_last = output.arrives_last(work.tile);
      device_fence();
    }
    barrier();
    if (!is_last) return;
    device_fence();
    for_each_output(output, work, 0, TileM, [&](int row, int64_t n) {
      constexpr int kInFlight = 8;
      float sum = 0;
      LOWBIT_NO_UNROLL
      for (int64_t first = 0; first < output.splits; first += kInFlight) {
        float parts[kInFlight];
        LOWBIT_UNROLL
        for (int i = 0; i < kInFlight; ++i) {
          parts[i] = output.partial(min(first + i, output.splits - 1), work.top_m + row, n);
        }
        LOWBIT_UNROLL
        for (int i = 0; i < kInFlight; ++i) sum += first + i < output.splits ? parts[i] : 0;
      }
      output.finish(work.top_m + row, n, sum);
    });
  }
};

// Rows of packets in shared memory. With `Swizzled`, packets change places within their row, so
// that neither eight rows' same packet, nor two rows' four neighbouring ones, share a bank.
template <int Rows, int Packets, bool Swizzled = true>
struct SharedTile {
  static constexpr int kRows = Rows;
  static constexpr int kPackets = Packets;
  static constexpr int kRowBytes = Packets * kPacketBytes;
  static constexpr int kBytes = Rows * kRowBytes;
  static constexpr bool kIsSwizzled = Swizzled;

  // Eight rows on, it is 8 * kRowBytes more. Callers add that themselves, so that it takes no
  // register.
  LOWBIT_DEVICE static int offset(int row, int packet) {
    const int change = Swizzled ? (row % 2 * 4 + row / 2 % 4) % Packets : 0;
    return (row * Packets + (packet ^ change)) * kPacketBytes;
  }
};

// The two multiplies of 16-bit floats that make up a step.
struct StepOperands {
  MatrixCore::Operand halves[2];

  // From a tile whose rows are consecutive steps.
  template <class Tile>
  LOWBIT_DEVICE void load(const uint8_t* tile, int first_row, int step) {
    uint32_t words[MatrixCore::kFragments][4];
    MatrixCore::load(words, thread_index() % kWave, Tile::kRowBytes, [&](int row, int packet) {
      return tile + Tile::offset(row, 4 * step + packet) + first_row * Tile::kRowBytes;
    });
    LOWBIT_UNROLL
    for (int i = 0; i < 4 * MatrixCore::kFragments; ++i) pair(i / 4, i % 4) = words[i / 4][i % 4];
  }

  // Of part t, this is columns 8 i + 2 t and the next.
  LOWBIT_DEVICE uint32_t& pair(int fragment, int i) { return halves[i / 2][fragment][i % 2]; }

  template <DType Type>
  LOWBIT_DEVICE void multiply(const StepOperands& x, float (&sums)[MatrixCore::kSums]) const {
    MatrixCore::multiply<Type>(sums, halves[0], x.halves[0]);
    MatrixCore::multiply<Type>(sums, halves[1], x.halves[1]);
  }
};

}  // namespace lowbit::gpu
