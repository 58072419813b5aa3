// How the library refuses a call. A Failure is thrown where the cause is known, and every entry
// point turns it into a status.
#pragma once

#include <cstdint>

#include "lowbit/lowbit.h"

namespace lowbit {

struct Failure {
  lowbit_status status;
  int64_t position;
  char message[sizeof(lowbit_error::message) - 32];  // leaves room for the operation's name
};

// For messages. A width that printf knows, whatever int64_t and uint64_t are.
constexpr long long ll(int64_t value) { return value; }
constexpr unsigned long long ull(uint64_t value) { return value; }

[[noreturn]] __attribute__((cold, format(printf, 2, 3))) void fail(lowbit_status status,
                                                                   const char* format, ...);

// The same, for a fault in the data, at a row or a place in a list.
[[noreturn]] __attribute__((cold, format(printf, 3, 4))) void fail_at(lowbit_status status,
                                                                      int64_t position,
                                                                      const char* format, ...);

}  // namespace lowbit
