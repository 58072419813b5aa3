// Catch2, version 2 or 3, and one assertion of our own.
#pragma once

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include "tests/support/operands.h"

namespace support {

// The call must fail with this status, with or without an error record, and say `cause`.
template <class Function, class... Arguments>
void refused(lowbit_status status, const std::string& cause, Function function,
             Arguments... arguments) {
  lowbit_error error = {};
  const lowbit_status found = function(arguments..., &error);
  INFO("expected \"" << cause << "\" in \"" << error.message << "\"");
  CHECK(found == status);
  CHECK(error.status == status);
  CHECK(std::string(error.message).find(cause) != std::string::npos);
  CHECK(function(arguments..., nullptr) == status);
}

template <class Function, class... Arguments>
void invalid(const std::string& cause, Function function, Arguments... arguments) {
  refused(LOWBIT_INVALID_ARGUMENT, cause, function, arguments...);
}

}  // namespace support
