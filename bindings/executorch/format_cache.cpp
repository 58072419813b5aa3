#include "bindings/executorch/format_cache.h"

#include <atomic>
#include <cstring>

namespace lowbit_executorch {
namespace {

// The thread that claims a place fills it and then publishes `format`. It never changes after that.
struct Place {
  std::atomic<bool> is_claimed;
  std::atomic<const lowbit_format*> format;
  lowbit_format_desc desc;
  uint8_t storage[LOWBIT_HANDLE_BYTES];
};

Place places[8];

}  // namespace

const lowbit_format* cached_format(const lowbit_format_desc& desc) {
  for (Place& place : places) {
    const lowbit_format* format = place.format;
    if (format != nullptr) {
      if (std::memcmp(&place.desc, &desc, sizeof desc) == 0) return format;
    } else if (!place.is_claimed.exchange(true)) {
      place.desc = desc;
      lowbit_format_create_in(&desc, place.storage, sizeof place.storage, &format, nullptr);
      place.format = format;
      place.is_claimed = format != nullptr;
      return format;
    }
  }
  return nullptr;
}

}  // namespace lowbit_executorch
