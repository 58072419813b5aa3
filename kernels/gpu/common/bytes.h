// Global memory at any address, in the widest pieces that it allows. A read may take in the whole
// of an aligned word that it overlaps, which cannot cross into another page. A write touches no
// byte outside its range.
#pragma once

#include "kernels/gpu/common/device.h"

namespace lowbit::gpu {

constexpr int kPacketBytes = 16;
constexpr uint32_t kEachByte = 0x01010101U;
constexpr uint32_t kEachHalf = 0x00010001U;

struct alignas(kPacketBytes) Packet {
  uint32_t words[4];
};

LOWBIT_INLINE bool is_aligned(const void* address, int bytes) {
  return (reinterpret_cast<uintptr_t>(address) & (bytes - 1)) == 0;
}

// Whether every row starts on a multiple of `bytes`.
LOWBIT_INLINE bool has_aligned_rows(const void* first, int64_t stride, int bytes = kPacketBytes) {
  return is_aligned(first, bytes) && (stride & (bytes - 1)) == 0;
}

LOWBIT_DEVICE Packet packet_of(const FourWords& four) { return {{four.x, four.y, four.z, four.w}}; }

LOWBIT_DEVICE FourWords four_words_of(const Packet& packet) {
  return FourWords{packet.words[0], packet.words[1], packet.words[2], packet.words[3]};
}

// These two are for any kind of memory.
LOWBIT_DEVICE Packet load_wide(const void* from) {
  return packet_of(*static_cast<const FourWords*>(from));
}

LOWBIT_DEVICE void store_wide(void* to, const Packet& wide) {
  *static_cast<FourWords*>(to) = four_words_of(wide);
}

// The first `count` bytes of a word, for any count.
LOWBIT_DEVICE uint32_t first_bytes(uint32_t word, int count) {
  return count >= 4 ? word : count <= 0 ? 0 : word & ((1U << 8 * count) - 1);
}

// What a kernel knows of a range when it asks for it.
enum class Extent {
  kAligned,  // it is whole, and aligned to the widest load that divides it
  kWords,    // it is whole, and aligned to a word
  kWhole,
  kPartial,
};

// `Count` words of an input, on their way. Nothing waits for them until word() is called, so a
// kernel makes all its windows first.
template <int Count>
class Window {
 public:
  static constexpr int kWords = Count;
  static constexpr int kWidestLoad = Count % 4 == 0 ? 16 : Count % 2 == 0 ? 8 : 4;

  // Past `bytes`, the words hold anything.
  template <Extent Kind>
  LOWBIT_DEVICE void fetch(const uint8_t* from, int bytes = 4 * Count) {
    if constexpr (Kind == Extent::kAligned || Kind == Extent::kWords) {
      fetch_aligned<Kind == Extent::kAligned ? kWidestLoad : 4>(from);
    } else {
      const auto address = reinterpret_cast<uintptr_t>(from);
      // NOLINTNEXTLINE(*-no-int-to-ptr): a mask is a third of the instructions of a subtraction
      const auto* first = reinterpret_cast<const uint32_t*>(address & ~uintptr_t{3});
      const int end = int(address % 4) + (Kind == Extent::kWhole ? 4 * Count : bytes);
      shift_ = 8 * uint32_t(address);
      LOWBIT_UNROLL
      for (int i = 0; i <= Count; ++i) {
        const bool is_certain = i == 0 || (Kind == Extent::kWhole && i < Count);
        aligned_[i] = is_certain || 4 * i < end ? load_input<uint32_t>(first + i) : 0;
      }
    }
  }

  // 1, 2 or 4 bytes that cannot straddle two words.
  LOWBIT_DEVICE void fetch_within_word(const uint8_t* from) {
    static_assert(Count == 1);
    const auto address = reinterpret_cast<uintptr_t>(from);
    shift_ = 8 * uint32_t(address);
    // NOLINTNEXTLINE(*-no-int-to-ptr)
    aligned_[0] = load_input<uint32_t>(reinterpret_cast<const void*>(address & ~uintptr_t{3}));
    aligned_[1] = 0;
  }

  // It may be moved `down` by up to 7 bits at no cost, and then its top bits hold anything.
  LOWBIT_DEVICE uint32_t word(int i, int down = 0) const {
    return funnel(aligned_[i], aligned_[i + 1], shift_ + down);
  }

  // Each load is `stride` after the one before.
  template <int LoadBytes>
  LOWBIT_DEVICE void fetch_aligned(const uint8_t* from, int stride = LoadBytes) {
    shift_ = aligned_[Count] = 0;
    LOWBIT_UNROLL
    for (int i = 0; i < Count; i += LoadBytes / 4, from += stride) {
      if constexpr (LoadBytes == 16) {
        const Packet packet = packet_of(load_input<FourWords>(from));
        for (int j = 0; j < 4; ++j) aligned_[i + j] = packet.words[j];
      } else if constexpr (LoadBytes == 8) {
        const auto two = load_input<TwoWords>(from);
        aligned_[i] = two.x;
        aligned_[i + 1] = two.y;
      } else {
        aligned_[i] = load_input<uint32_t>(from);
      }
    }
  }

 private:
  uint32_t aligned_[Count + 1];
  uint32_t shift_;
};

// From 1 to 4 bytes, which become the low bytes of word(0). If `IsAligned`, to their own size.
template <bool IsAligned = false>
LOWBIT_DEVICE Window<1> fetch_bytes(const uint8_t* from, int bytes) {
  Window<1> window;
  if constexpr (IsAligned)
    window.fetch_within_word(from);
  else
    window.fetch<Extent::kPartial>(from, bytes);
  return window;
}

// At most kPacketBytes, and zeros for the rest.
LOWBIT_DEVICE Packet load_up_to(const uint8_t* from, int64_t bytes) {
  Packet packet = {};
  if (bytes <= 0) return packet;
  const auto count = int(min<int64_t>(bytes, kPacketBytes));
  Window<4> window;
  window.fetch<Extent::kPartial>(from, count);
  LOWBIT_UNROLL
  for (int i = 0; i < 4; ++i) packet.words[i] = first_bytes(window.word(i), count - 4 * i);
  return packet;
}

// A team of threads copies bytes between any two kinds of memory.
LOWBIT_DEVICE void copy_bytes(uint8_t* to, const uint8_t* from, int64_t bytes, int member = 0,
                              int team = 1) {
  int64_t done = 0;
  if (is_aligned(to, kPacketBytes) && is_aligned(from, kPacketBytes)) {
    done = bytes / kPacketBytes * kPacketBytes;
    for (int64_t at = member * kPacketBytes; at < done; at += team * kPacketBytes) {
      store_wide(to + at, load_wide(from + at));
    }
  }
  const int64_t head = min<int64_t>(-reinterpret_cast<uintptr_t>(to) % 4, bytes);
  const int64_t tail = head + (bytes - head) / 4 * 4;
  for (int64_t at = max(head, done) + 4 * member; at < tail; at += 4 * team) {
    store_aligned(to + at, load<uint32_t>(from + at));
  }
  for (int64_t i = member; i < head + bytes - tail; i += team) {
    const int64_t at = i < head ? i : tail + i - head;
    to[at] = from[at];
  }
}

}  // namespace lowbit::gpu
