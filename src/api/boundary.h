// What every entry point does at the edge of the ABI: catch failures, and read growable structs.
#pragma once

#include <cstring>

#include "src/failure.h"
#include "src/runtime/gpu.h"

namespace lowbit {

// Turns the exception being handled into a status.
lowbit_status report_failure(const char* operation, lowbit_error* error) noexcept;

template <class Body>
lowbit_status guarded(const char* operation, lowbit_error* error, Body body) noexcept {
  try {
    body();
    return LOWBIT_OK;
  } catch (...) {
    return report_failure(operation, error);
  }
}

template <class T>
T* require(T* pointer, const char* name) {
  if (pointer == nullptr) fail(LOWBIT_INVALID_ARGUMENT, "%s is NULL", name);
  return pointer;
}

inline void require_zero(int32_t reserved, const char* name) {
  if (reserved != 0) {
    fail(LOWBIT_INVALID_ARGUMENT, "%s.reserved is %d, but must be 0", name, reserved);
  }
}

inline bool read_flag(int32_t flag, const char* name) {
  if (flag != 0 && flag != 1)
    fail(LOWBIT_INVALID_ARGUMENT, "%s is %d, but must be 0 or 1", name, flag);
  return flag == 1;
}

// An enumerator from 1 to `last`; 0 gives the first, which is the default.
inline int32_t read_choice(int32_t choice, int32_t last, const char* name) {
  if (choice < 0 || choice > last) {
    fail(LOWBIT_INVALID_ARGUMENT, "%s is %d, which is none of lowbit.h's constants for it", name,
         choice);
  }
  return choice == 0 ? 1 : choice;
}

// Checks the device and index of a context or tensor.
Placement read_placement(int32_t device, int32_t index);

// Copies a struct of the caller's size into one of ours, which starts as zeros; and the other way.
void read_resized(const void* theirs, void* ours, size_t our_size, const char* name);
void write_resized(const void* ours, size_t our_size, void* theirs, const char* name);

// Their struct itself if it has our size, else `resized`.
template <class T>
const T& view_struct(const T* theirs, T& resized, const char* name) {
  uint64_t size = 0;
  std::memcpy(&size, require(theirs, name), sizeof size);
  if (size == sizeof(T)) return *theirs;
  resized = {};
  read_resized(theirs, &resized, sizeof resized, name);
  return resized;
}

template <class T>
T read_struct(const T* theirs, const char* name) {
  T resized;
  return view_struct(theirs, resized, name);
}

template <class T>
void write_struct(const T& ours, T* theirs, const char* name) {
  write_resized(&ours, sizeof ours, require(theirs, name), name);
}

}  // namespace lowbit
