// The main loops that keep several stages of two tiles on their way from global to shared memory.
#pragma once

#include "kernels/gpu/matmul/tiles.h"

namespace lowbit::gpu {

// For Blackwell, ptxas keeps more in registers, and these loops would spill at the usual limits.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1000
constexpr bool kNeedsMoreRegisters = true;
#else
constexpr bool kNeedsMoreRegisters = false;
#endif

// Makes a tile's sums final here. For RDNA 3, clang would multiply every tile before it adds any
// product to its sum, and spill.
template <int Count>
LOWBIT_DEVICE void settle([[maybe_unused]] float (&sums)[Count]) {
#if defined(__GFX11__)
  for (float& sum : sums) asm volatile("" : "+v"(sum)::"memory");
#endif
}

// A thread's part in copying one operand, a stage at a time. Past the last row, and past a row's
// bytes, the tile gets zeros.
template <class Tile, int Threads>
class TileStream {
  static constexpr int kAcross = min(Tile::kPackets, 16);  // threads side by side in a row
  static constexpr int kDown = Threads / kAcross;
  static constexpr int kTurnsAcross = (Tile::kPackets + kAcross - 1) / kAcross;
  static constexpr int kTurnsDown = (Tile::kRows + kDown - 1) / kDown;

 public:
  static constexpr int kBytes = Tile::kBytes;
  static constexpr int kTurns = kTurnsAcross * kTurnsDown;
  using Held = Packet[kTurns];

  // Bytes [begin, end) of the plane's rows from `top`, `stage_bytes` of them in each of the
  // `stages` but the last.
  LOWBIT_DEVICE TileStream(const Plane& plane, int64_t top, int64_t begin, int64_t end, int stages,
                           int stage_bytes = Tile::kPackets * kPacketBytes)
      : first_(plane.row(top) + begin),
        own_(first_ + row(0) * plane.stride + packet(0) * kPacketBytes),
        stride_(plane.stride),
        last_stage_(stages - 1),
        last_bytes_(int(end - begin - int64_t{last_stage_} * stage_bytes)),
        rows_(int(min<int64_t>(plane.rows - top, Tile::kRows)) - row(0)),
        stage_bytes_(stage_bytes),
        is_aligned_(has_aligned_rows(first_, stride_ | (end - begin))) {}

  // Otherwise only copy_unaligned() may be used, or fetch() and keep().
  LOWBIT_DEVICE bool can_copy_async() const { return is_aligned_; }

  LOWBIT_DEVICE void start_copies(int stage, uint8_t* tile) const {
    const int bytes = bytes_in(stage);
    LOWBIT_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      if (!is_in_tile(turn)) continue;
      copy_async(place_in(tile, turn), source(stage, turn), is_present(turn, bytes));
    }
  }

  // No load is under a branch, or the compiler could not count how many a wait may leave in flight.
  LOWBIT_DEVICE void fetch(int stage, Held& held) const {
    const int bytes = is_aligned_ && stage <= last_stage_ ? bytes_in(stage) : 0;
    const uint8_t* harmless = first_ - reinterpret_cast<uintptr_t>(first_) % kPacketBytes;
    LOWBIT_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      held[turn] = packet_of(
          load_input<FourWords>(is_present(turn, bytes) ? source(stage, turn) : harmless));
    }
  }

  LOWBIT_DEVICE void keep(int stage, const Held& held, uint8_t* tile) const {
    const int bytes = bytes_in(stage);
    LOWBIT_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      Packet kept;
      for (int i = 0; i < 4; ++i) kept.words[i] = is_present(turn, bytes) ? held[turn].words[i] : 0;
      if (is_in_tile(turn)) store_wide(place_in(tile, turn), kept);
    }
    if (!is_aligned_ && stage <= last_stage_) copy_unaligned(stage, tile);
  }

  // It waits for each packet in turn.
  LOWBIT_DEVICE void copy_unaligned(int stage, uint8_t* tile) const {
    LOWBIT_NO_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      if (!is_in_tile(turn)) continue;
      const int bytes = row(turn) - row(0) < rows_
                            ? bytes_in(stage) - (packet(turn) - packet(0)) * kPacketBytes
                            : 0;
      store_wide(place_in(tile, turn), load_up_to(source(stage, turn), bytes));
    }
  }

 private:
  LOWBIT_DEVICE static int row(int turn) {
    return thread_index() / kAcross + turn / kTurnsAcross * kDown;
  }
  LOWBIT_DEVICE static int packet(int turn) {
    return thread_index() % kAcross + turn % kTurnsAcross * kAcross;
  }

  LOWBIT_DEVICE static uint8_t* place_in(uint8_t* tile, int turn) {
    static_assert(!Tile::kIsSwizzled || (kDown % 8 == 0 && kTurnsAcross == 1));
    return tile + Tile::offset(row(0), packet(0)) + turn / kTurnsAcross * kDown * Tile::kRowBytes +
           turn % kTurnsAcross * kAcross * kPacketBytes;
  }

  LOWBIT_DEVICE static bool is_in_tile(int turn) {
    return (Tile::kRows % kDown == 0 || row(turn) < Tile::kRows) &&
           ((turn % kTurnsAcross + 1) * kAcross <= Tile::kPackets || packet(turn) < Tile::kPackets);
  }
  LOWBIT_DEVICE bool is_present(int turn, int bytes) const {
    return turn / kTurnsAcross * kDown < rows_ &&
           turn % kTurnsAcross * kAcross * kPacketBytes < bytes;
  }
  // This and rows_ count from the thread's first packet, so that each turn compares with a
  // constant.
  LOWBIT_DEVICE int bytes_in(int stage) const {
    return (stage < last_stage_ ? stage_bytes_ : last_bytes_) - packet(0) * kPacketBytes;
  }
  LOWBIT_DEVICE const uint8_t* source(int stage, int turn) const {
    return own_ + int64_t{stage} * stage_bytes_ + turn / kTurnsAcross * kDown * stride_ +
           turn % kTurnsAcross * kAcross * kPacketBytes;
  }

  const uint8_t* first_;
  const uint8_t* own_;
  int64_t stride_;
  int last_stage_;
  int last_bytes_;
  int rows_;
  int stage_bytes_;
  bool is_aligned_;
};

// With asynchronous copies, shared memory is a ring of stages. One is being multiplied, and the
// rest are in flight. The barrier both publishes the stage that has arrived, and frees the one
// before.
template <int Stages, class A, class B, class Multiply>
LOWBIT_DEVICE void run_through_shared(int count, const A& a, const B& b, Multiply multiply) {
  constexpr int kStageBytes = A::kBytes + B::kBytes;
  const int async_count = a.can_copy_async() && b.can_copy_async() ? count : 0;
  uint8_t* to_fill = dynamic_shared();
  LOWBIT_NO_UNROLL
  for (int stage = 1 - Stages; stage < count; ++stage) {
    wait_for_copies<Stages - 2>();
    barrier();
    if (const int coming = stage + Stages - 1; coming < async_count) {
      a.start_copies(coming, to_fill);
      b.start_copies(coming, to_fill + A::kBytes);
    } else if (coming < count) {
      a.copy_unaligned(coming, to_fill);
      b.copy_unaligned(coming, to_fill + A::kBytes);
    }
    commit_copies();
    to_fill += unsigned(stage + Stages) % Stages == 0 ? (1 - Stages) * kStageBytes : kStageBytes;
    if (stage >= 0) multiply(stage, to_fill, to_fill + A::kBytes);
  }
}

// RDNA 3's operands take four times the registers of CDNA's, which leaves it room for only one.
constexpr int kStagesInRegisters = kWave == 64 ? 2 : 1;

// Without them, stages are in flight into registers while another is being multiplied. One barrier
// a stage is enough, since each half of shared memory is written a whole stage after it was read.
template <class A, class B, class Multiply>
LOWBIT_DEVICE void run_through_registers(int count, const A& a, const B& b, Multiply multiply) {
  if (count == 0) return;
  typename A::Held held_a[kStagesInRegisters];
  typename B::Held held_b[kStagesInRegisters];
  LOWBIT_UNROLL
  for (int i = 0; i < kStagesInRegisters; ++i) {
    a.fetch(i, held_a[i]);
    b.fetch(i, held_b[i]);
  }
  LOWBIT_NO_UNROLL
  for (int first = 0; first < count; first += kStagesInRegisters) {
    LOWBIT_UNROLL
    for (int i = 0; i < kStagesInRegisters; ++i) {
      const int stage = first + i;
      uint8_t* tiles = dynamic_shared() + (stage & 1) * (A::kBytes + B::kBytes);
      a.keep(stage, held_a[i], tiles);
      b.keep(stage, held_b[i], tiles + A::kBytes);
      a.fetch(stage + kStagesInRegisters, held_a[i]);
      b.fetch(stage + kStagesInRegisters, held_b[i]);
      barrier();
      if (stage < count) multiply(stage, tiles, tiles + A::kBytes);
    }
  }
}

// With asynchronous copies, shared memory holds four stages, or three if they are large. Without,
// it holds two. A chip of sm_89's kind gives a block 99 KB, and AMD's give 64.
template <class TileA, class TileB>
struct Pipeline {
  static constexpr int kStageBytes = TileA::kBytes + TileB::kBytes;
  static constexpr int kStagesInShared = !kCopiesAsynchronously    ? 2
                                         : kStageBytes <= 18 << 10 ? 4
                                                                   : 3;
  static constexpr int kStagesInFlight =
      kCopiesAsynchronously ? kStagesInShared - 1 : kStagesInRegisters;
  static constexpr int kSharedBytes = kStageBytes * kStagesInShared;
  static_assert(kSharedBytes <= (kCopiesAsynchronously ? 94 : 59) << 10);

  // How many blocks' stages fit in one of Hopper's multiprocessors, with their static memory.
  static constexpr int kBlocksThatFit = (228 << 10) / (kSharedBytes + (6 << 10));

  // Calls multiply(stage, A's tile, B's tile) for each of `count` stages, after a barrier.
  template <class A, class B, class Multiply>
  LOWBIT_DEVICE static void run(int count, const A& a, const B& b, Multiply multiply) {
    if constexpr (kCopiesAsynchronously)
      run_through_shared<kStagesInShared>(count, a, b, multiply);
    else
      run_through_registers(count, a, b, multiply);
  }
};

}  // namespace lowbit::gpu
