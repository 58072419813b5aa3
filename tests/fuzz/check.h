// What every fuzzer asks of every answer.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "lowbit/lowbit.h"

namespace support {

inline void require(bool claim, const char* what, const char* detail = "") {
  if (claim) return;
  std::fprintf(stderr, "broken: %s. %s\n", what, detail);
  std::abort();
}

// Makes a call, which may refuse, but must then say why. Gives its error, or LOWBIT_OK in one.
template <class Function, class... Arguments>
lowbit_error answer_of(Function function, Arguments... arguments) {
  lowbit_error error = {};
  const lowbit_status status = function(arguments..., &error);
  require(error.message[sizeof error.message - 1] == '\0', "the message ends");
  require(status == error.status, "the error has the status");
  require(status != LOWBIT_INTERNAL, "no fault is lowbit's own", error.message);
  require((status == LOWBIT_OK) == (error.message[0] == '\0'), "a refusal has a message");
  return error;
}

template <class Function, class... Arguments>
bool succeeds(Function function, Arguments... arguments) {
  return answer_of(function, arguments...).status == LOWBIT_OK;
}

}  // namespace support
