#include "src/api/boundary.h"

#include <algorithm>
#include <cstdio>
#include <exception>
#include <iterator>
#include <new>

namespace lowbit {
namespace {

// Anything larger is an uninitialized field, and reading that far would be a fault of its own.
constexpr uint64_t kLargestStruct = 4096;

// Where the C++ runtime came in by dlopen, a thread's first exception allocates its record of them,
// and ends the process if it cannot. Asking here spares the thread that loads the library.
__attribute__((constructor)) void prepare_to_throw() {
  [[maybe_unused]] const volatile int pending = std::uncaught_exceptions();
}

size_t size_of_struct(const void* theirs, const char* name) {
  uint64_t size = 0;
  std::memcpy(&size, theirs, sizeof size);
  if (size < sizeof size || size > kLargestStruct || size % 4 != 0) {
    fail(LOWBIT_INVALID_ARGUMENT, "%s.struct_size is %llu; set it to the struct's sizeof", name,
         ull(size));
  }
  return size;
}

}  // namespace

lowbit_status report_failure(const char* operation, lowbit_error* error) noexcept {
  const auto report = [&](lowbit_status status, int64_t position, const char* message) {
    if (error != nullptr) {
      *error = {.status = status, .reserved = 0, .position = position, .message = {}};
      std::snprintf(error->message, sizeof error->message, "%s: %s", operation, message);
    }
    return status;
  };
  try {
    throw;
  } catch (const Failure& failure) {
    return report(failure.status, failure.position, failure.message);
  } catch (const std::bad_alloc&) {
    return report(LOWBIT_OUT_OF_MEMORY, -1, "out of memory");
  } catch (...) {
    return report(LOWBIT_INTERNAL, -1, "an unexpected exception was thrown");
  }
}

Placement read_placement(int32_t device, int32_t index) {
  const Placement placement = {Device(read_choice(device, LOWBIT_DEVICE_ROCM, "device")), index};
  if (index < 0 || (index > 0 && placement.device == Device::kCpu)) {
    fail(LOWBIT_INVALID_ARGUMENT, "device_index is %d, which no %s device has", index,
         name_of(placement.device));
  }
  return placement;
}

void read_resized(const void* theirs, void* ours, size_t our_size, const char* name) {
  const size_t size = size_of_struct(theirs, name);
  const auto* bytes = static_cast<const unsigned char*>(theirs);
  for (size_t at = our_size; at < size; ++at) {
    if (bytes[at] == 0) continue;
    fail(LOWBIT_UNSUPPORTED, "%s sets a field at byte %zu, which lowbit %s does not know", name, at,
         lowbit_version());
  }
  std::memcpy(ours, theirs, std::min(size, our_size));
}

void write_resized(const void* ours, size_t our_size, void* theirs, const char* name) {
  constexpr size_t kSkipped = sizeof(uint64_t);  // their struct_size stays
  const size_t size = size_of_struct(theirs, name);
  char* fields = static_cast<char*>(theirs) + kSkipped;
  std::memset(fields, 0, size - kSkipped);
  std::memcpy(fields, static_cast<const char*>(ours) + kSkipped,
              std::min(size, our_size) - kSkipped);
}

}  // namespace lowbit

#define LOWBIT_TEXT(major, minor, patch) #major "." #minor "." #patch
#define LOWBIT_VERSION_TEXT(major, minor, patch) LOWBIT_TEXT(major, minor, patch)

const char* lowbit_version() {
  return LOWBIT_VERSION_TEXT(LOWBIT_VERSION_MAJOR, LOWBIT_VERSION_MINOR, LOWBIT_VERSION_PATCH);
}

const char* lowbit_status_name(lowbit_status status) {
  constexpr const char* kNames[] = {"LOWBIT_OK",
                                    "LOWBIT_INVALID_ARGUMENT",
                                    "LOWBIT_BUFFER_TOO_SMALL",
                                    "LOWBIT_OUT_OF_RANGE",
                                    "LOWBIT_UNREPRESENTABLE",
                                    "LOWBIT_UNSUPPORTED",
                                    "LOWBIT_OUT_OF_MEMORY",
                                    "LOWBIT_DEVICE_UNAVAILABLE",
                                    "LOWBIT_INTERNAL",
                                    "LOWBIT_DEVICE_ERROR"};
  static_assert(std::size(kNames) == LOWBIT_DEVICE_ERROR + 1);
  return unsigned(status) < std::size(kNames) ? kNames[status] : "unknown status";
}
