// Which of a GPU's fault records each stream has, so that one stream's wait does not take another's
// fault. Nothing here allocates.
#pragma once

#include <algorithm>
#include <mutex>

#include "kernels/interface/backend.h"

namespace lowbit {

// Null, or the other name that both vendors give it: cudaStreamLegacy and hipStreamLegacy.
inline bool is_default_stream(const void* stream) {
  return reinterpret_cast<uintptr_t>(stream) <= 1;
}

// A runtime does not say when a stream is destroyed, so a slot is kept for good.
class FaultSlots {
 public:
  // Every stream answers for this one. It serves graphs, and streams that come after the last slot.
  static constexpr int kShared = 0;

  // The stream's slot, which it gets now if it has none.
  int claim(const void* stream) {
    const std::lock_guard lock(mutex_);
    const int slot = search(stream);
    if (slot != kShared || count_ == Gpu::kFaultRecords) return slot;
    streams_[count_] = stream;
    return count_++;
  }

  int find(const void* stream) const {
    const std::lock_guard lock(mutex_);
    return search(stream);
  }

  // No slot from this one on has been given out.
  int count() const {
    const std::lock_guard lock(mutex_);
    return count_;
  }

 private:
  static constexpr int kOfDefaultStream = 1;

  int search(const void* stream) const {
    if (is_default_stream(stream)) return kOfDefaultStream;
    const auto slot = int(std::find(streams_, streams_ + count_, stream) - streams_);
    return slot < count_ ? slot : kShared;
  }

  mutable std::mutex mutex_;
  const void* streams_[Gpu::kFaultRecords] = {};
  int count_ = kOfDefaultStream + 1;
};

}  // namespace lowbit
