// Taking apart the small texts that a context reads: tuning tables, variables and system files.
#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace lowbit {

// Removes and gives what comes before the first `separator`.
inline std::string_view take(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

// False unless all of `text` is a number.
template <class Number>
bool read_number(std::string_view text, Number& number, int base = 10) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  return error == std::errc() && end == text.data() + text.size();
}

// At most the first `limit` bytes of a file. If it cannot be read, errno says why.
std::optional<std::string> read_file(const char* path, size_t limit);

}  // namespace lowbit
