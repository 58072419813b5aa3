// What the shared GPU kernels are written over. The build names one platform header: CUDA's, ROCm's
// or the tests' stand-in.
//
//   barrier, wave_barrier   a block's threads meet, or a wave's, and see each other's shared memory
//   device_fence            orders a thread's accesses to global memory, for every block
//   shuffle                 a word from another of the 32 threads that this one is among; the whole
//                           wave must call it
//   load_input              aligned, from global memory that the launch does not write
//   store_output            aligned, to global memory
//   look_up                 in shared memory that is aligned to 256, at one byte of `offsets`
//   copy_async              16 bytes to shared memory, or zeros. They arrive once commit_copies()
//                           has closed their batch, and wait_for_copies<N>() has left only N later
//                           batches pending. Only where kCopiesAsynchronously
//   funnel                  bits [shift % 32, shift % 32 + 32) of two words
//   pick_bytes              four of two words' eight bytes, named by the four low hex digits
//   pick_of_sixteen         four of a table's bytes, named by the hex digits of half a word
//   and_or                  word & mask | bits
//   dot_bytes               adds the products of four signed bytes
//   clamp_sum               a + b, from 0 to `most`
//   min_number, min_or_nan  the first passes over a NaN, and the second gives it; likewise max
//   round_pair, fma_pairs   on two f16 or bf16 in a word; a bf16 fma must be exact
//   widen_native_fp8        two of the chip's own FP8 to f16, where kWidensE4m3 or kWidensE4m3Fnuz
//   round_e4m3_pair         two floats to FP8, saturating, where kRoundsE4m3
//
// Each platform's matrix_core.h gives MatrixCore, which adds to a kSide x kSide tile of sums the
// product of kSide rows of A with kSide rows of B, over kParts "parts" of 8 bytes each. A lane
// holds kFragments fragments of each operand, a fragment being one part of one row, and kSums of
// the sums. Which columns make up a part is the kernel's own affair, so long as A and B agree.
// MatrixCore::load() gives the fragment of part t word t of each of four packets of its row,
// where packet_at(row, i) finds those, and eight rows on they are 8 * row_bytes further.
#pragma once

#include <type_traits>

#include "kernels/interface/backend.h"

// clang-format off
#include LOWBIT_GPU_PLATFORM
// clang-format on

// For a lambda that is called in several places. As a call, its arrays would leave their registers.
#ifdef LOWBIT_ON_GPU
#define LOWBIT_ALWAYS_INLINE __attribute__((always_inline))
#else
#define LOWBIT_ALWAYS_INLINE
#endif

#ifdef LOWBIT_ON_GPU
#define LOWBIT_PRAGMA(text) _Pragma(#text)
#define LOWBIT_UNROLL_BY(count) LOWBIT_PRAGMA(unroll count)
#else
#define LOWBIT_UNROLL_BY(count)
#endif

namespace lowbit::gpu {

using Status = LOWBIT_RUNTIME(Error_t);
using Stream = LOWBIT_RUNTIME(Stream_t);

// Null for success. The runtime would also report the error to its next caller, so it is cleared.
inline const char* reason_for(Status status) {
  if (status == LOWBIT_RUNTIME(Success)) return nullptr;
  static_cast<void>(LOWBIT_RUNTIME(GetLastError)());
  return LOWBIT_RUNTIME(GetErrorString)(status);
}

// A kernel is a struct of its arguments. Its operator()(block) is one thread's work.
template <class Body>
concept KernelBody = std::is_trivially_copyable_v<Body> && requires(int wave) {
  { Body::threads(wave) } -> std::same_as<int>;  // in a thread block
  // How many blocks an NVIDIA multiprocessor must hold, which limits a thread's registers.
  { Body::kResidentBlocks } -> std::convertible_to<int>;
  { Body::kMostSharedBytes } -> std::convertible_to<int>;  // of dynamic_shared()
  &Body::operator();
};

// Enqueues a call's work, and stops at the first failure.
class Queue {
 public:
  explicit Queue(const Launch& launch) : launch_(launch) {}

  template <KernelBody Body>
  Queue& run(const Body& body, int64_t blocks, int shared_bytes = Body::kMostSharedBytes) {
    static_assert(sizeof(Body) <= kMostArgumentBytes);
    constexpr int64_t kMostBlocks = 1 << 23;  // ROCm counts a launch's threads in 32 bits
    for (int64_t first = 0; first < blocks && failure_ == nullptr; first += kMostBlocks) {
      const Grid grid = {first, int(min(kMostBlocks, blocks - first)),
                         Body::threads(launch_.gpu.wave), shared_bytes};
      failure_ = reason_for(enqueue(body, grid, launch_.stream));
    }
    return *this;
  }

  Queue& fill(void* memory, uint8_t byte, int64_t bytes) {
    if (failure_ != nullptr || bytes == 0) return *this;
    failure_ = reason_for(LOWBIT_RUNTIME(MemsetAsync)(memory, byte, bytes, Stream(launch_.stream)));
    return *this;
  }

  const Launch& launch() const { return launch_; }
  const char* failure() const { return failure_; }

 private:
  const Launch& launch_;
  const char* failure_ = nullptr;
};

constexpr int kThreads = 128;

// For the kernels that do not care about waves.
struct PlainBlocks {
  static constexpr int kResidentBlocks = 3;
  static constexpr int kMostSharedBytes = 0;

  LOWBIT_INLINE static constexpr int threads(int /*wave*/) { return kThreads; }
};

LOWBIT_DEVICE int64_t thread_of(int64_t block) { return block * kThreads + thread_index(); }

struct Quotient {
  int64_t whole;
  int64_t rest;
};

// Of numbers that are not negative. In 32 bits it takes a quarter of the instructions.
LOWBIT_DEVICE Quotient divide(int64_t a, int64_t b) {
  if ((a | b) >> 32 == 0) return {uint32_t(a) / uint32_t(b), uint32_t(a) % uint32_t(b)};
  return {a / b, a % b};
}

// How a loop that is not unrolled fills an array, since registers cannot be indexed.
template <class T, int Count>
LOWBIT_DEVICE void shift_in(T (&array)[Count], T last) {
  LOWBIT_UNROLL
  for (int i = 0; i + 1 < Count; ++i) array[i] = array[i + 1];
  array[Count - 1] = last;
}

constexpr int kShuffleLanes = 32;

LOWBIT_DEVICE int shuffle_lane() { return thread_index() % kShuffleLanes; }

LOWBIT_DEVICE float shuffle_float(float own, int lane) {
  return float_of(shuffle(bits_of(own), lane));
}

// Gives each of `lanes` neighbours, a power of two up to 32, all their values combined.
template <class Combine>
LOWBIT_DEVICE float combine_lanes(float own, int lanes, Combine combine) {
  LOWBIT_NO_UNROLL
  for (int reach = 1; reach < lanes; reach *= 2) {
    own = combine(own, shuffle_float(own, shuffle_lane() ^ reach));
  }
  return own;
}

// The same for a team of up to a whole block of kThreads. Every thread of the block must call it.
template <class Combine>
LOWBIT_DEVICE float combine_team(float own, int team, Combine combine) {
  LOWBIT_SHARED float parts[kThreads / kShuffleLanes];
  own = combine_lanes(own, min(team, kShuffleLanes), combine);
  if (team <= kShuffleLanes) return own;
  barrier();
  if (shuffle_lane() == 0) parts[thread_index() / kShuffleLanes] = own;
  barrier();
  const int first = (thread_index() & -team) / kShuffleLanes;
  own = parts[first];
  for (int i = 1; i < team / kShuffleLanes; ++i) own = combine(own, parts[first + i]);
  return own;
}

LOWBIT_DEVICE void report(FaultRecord* record, const FaultRecord& fault) {
  atomic_min(reinterpret_cast<Atomic*>(&record->key), fault.key);
  atomic_min(reinterpret_cast<Atomic*>(&record->detail), fault.detail);
}

LOWBIT_DEVICE void report(FaultRecord* record, FaultKind kind, int64_t position, int64_t value) {
  report(record, FaultRecord::of(kind, position, value));
}

// Round figures for an H100, which only rank kernels. Instructions are counted for each thread.
constexpr double kBytesPerNanosecond = 2500;
constexpr double kInstructionsPerByte = 11;

// With a launch.
inline double nanoseconds_to_move(double bytes) { return 2000 + bytes / kBytesPerNanosecond; }

}  // namespace lowbit::gpu
