#include "src/failure.h"

#include <cstdarg>
#include <cstdio>

namespace lowbit {
namespace {

__attribute__((format(printf, 3, 0))) Failure describe(lowbit_status status, int64_t position,
                                                       const char* format, va_list values) {
  Failure failure = {status, position, {}};
  std::vsnprintf(failure.message, sizeof failure.message, format, values);
  return failure;
}

}  // namespace

void fail(lowbit_status status, const char* format, ...) {
  va_list values;
  va_start(values, format);
  const Failure failure = describe(status, -1, format, values);
  va_end(values);
  throw Failure(failure);
}

void fail_at(lowbit_status status, int64_t position, const char* format, ...) {
  va_list values;
  va_start(values, format);
  const Failure failure = describe(status, position, format, values);
  va_end(values);
  throw Failure(failure);
}

}  // namespace lowbit
