// Writing steps of floats. A thread's step is 64 or 128 bytes, too wide for neighbouring threads to
// write side by side. So each 32 threads pass theirs through shared memory, and write 16 bytes
// each:
//
//   thread     | 0 1 2 3 | 4 5 6 7 | ... | 28 29 30 31 |      for f16 and bf16
//   turn 0     | step 0  | step 1  |     | step 7      |
//   turn 1     | step 8  | step 9  |     | step 15     |
#pragma once

#include "kernels/gpu/common/floats.h"

namespace lowbit::gpu {

// Where a thread's steps go: the same columns of one row, or of several that follow each other.
struct Target {
  uint8_t* start;
  int cols;
  int rows;  // 0 for none
};

// Every thread of the block makes one, and calls write() as often as the others.
template <DType Type>
class StepWriter {
 public:
  static constexpr int kSize = int(size_of(Type));
  static constexpr int kWords = kCols * kSize / 4;

  // The target follows the step, and keeps neighbouring steps in different banks.
  struct alignas(kPacketBytes) Staged {
    uint32_t words[kWords + 4];

    LOWBIT_DEVICE Target target() const {
      const Packet packet = load_wide(words + kWords);
      const auto start = uintptr_t(packet.words[0] | uint64_t{packet.words[1]} << 32);
      // NOLINTNEXTLINE(*-no-int-to-ptr)
      return {reinterpret_cast<uint8_t*>(start), int(packet.words[2]), int(packet.words[3])};
    }
  };
  using Memory = Staged[kThreads];

  // `in_packets` says that every target is whole, aligned packets.
  LOWBIT_DEVICE StepWriter(Memory& memory, const Target& own, int64_t stride, bool in_packets)
      : neighbours_(memory + (thread_index() & -kShuffleLanes)),
        stride_(stride),
        in_packets_(in_packets) {
    const auto start = uint64_t(reinterpret_cast<uintptr_t>(own.start));
    store_wide(neighbours_[shuffle_lane()].words + kWords,
               {{uint32_t(start), uint32_t(start >> 32), uint32_t(own.cols), uint32_t(own.rows)}});
    wave_barrier();
    LOWBIT_UNROLL
    for (int turn = 0; turn < kPackets; ++turn) {
      const Target target = source_of(turn).target();
      next_[turn] = target.start + packet() * kPacketBytes;
      rows_[turn] = packet() * (kPacketBytes / kSize) < target.cols ? target.rows : 0;
    }
    wave_barrier();
  }

  // word(i) gives the step's words.
  template <class Word>
  LOWBIT_DEVICE void stage(Word word) const {
    LOWBIT_UNROLL
    for (int i = 0; i < kWords; i += 4) {
      store_wide(neighbours_[shuffle_lane()].words + i,
                 {{word(i), word(i + 1), word(i + 2), word(i + 3)}});
    }
  }

  // As a loop, this stays out of the way of the threads that do not call it.
  LOWBIT_DEVICE void stage_zeros() const {
    LOWBIT_NO_UNROLL
    for (int i = 0; i < kWords; i += 4) store_wide(neighbours_[shuffle_lane()].words + i, {});
  }

  // What was staged, to each target's next row.
  LOWBIT_DEVICE void write() {
    wave_barrier();
    if (in_packets_)
      write_packets();
    else
      write_values();
    wave_barrier();
    ++row_;
  }

 private:
  static constexpr int kPackets = kWords / 4;

  LOWBIT_DEVICE static int packet() { return thread_index() % kPackets; }
  LOWBIT_DEVICE const Staged& source_of(int turn) const {
    return (neighbours_ + shuffle_lane() / kPackets)[turn * (kShuffleLanes / kPackets)];
  }

  LOWBIT_DEVICE void write_packets() {
    LOWBIT_UNROLL
    for (int turn = 0; turn < kPackets; ++turn) {
      const Packet values = load_wide(source_of(turn).words + 4 * packet());
      if (row_ < rows_[turn]) store_output(next_[turn], four_words_of(values));
      next_[turn] += stride_;
    }
  }

  // A value for each thread, which is still side by side.
  LOWBIT_DEVICE void write_values() const {
    using Value = std::conditional_t<kSize == 4, uint32_t, uint16_t>;
    const int at = shuffle_lane() * kSize;
    LOWBIT_NO_UNROLL
    for (int turn = 0; turn < kShuffleLanes; ++turn) {
      const Staged& staged = neighbours_[turn];
      const Target target = staged.target();
      if (row_ >= target.rows || shuffle_lane() >= target.cols) continue;
      store(target.start + row_ * stride_ + at, Value(staged.words[at / 4] >> at % 4 * 8));
    }
  }

  Staged* neighbours_;
  int64_t stride_;
  bool in_packets_;
  int row_ = 0;
  uint8_t* next_[kPackets];
  int rows_[kPackets];
};

// For a StepWriter of steps that start at column `first` and every 32 after, up to `end`.
LOWBIT_INLINE bool is_in_packets(const Dense& out, int64_t first, int64_t end) {
  const int64_t size = size_of(out.dtype);
  return has_aligned_rows(out.data, out.stride | first * size | end * size);
}

}  // namespace lowbit::gpu
