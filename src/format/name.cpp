#include "src/format/name.h"

#include <charconv>
#include <cstring>
#include <string>
#include <string_view>

#include "kernels/formats/built.h"
#include "src/failure.h"
#include "src/format/descriptor.h"

namespace lowbit {
namespace {

constexpr size_t kLongestName = 255;

// The values that are spelled as words.
struct Word {
  Key key;
  const char* text;
  int64_t value;
};

constexpr Word kWords[] = {
    {Key::kGroup, kGroupWords[0], LOWBIT_GROUP_ROW},
    {Key::kGroup, kGroupWords[1], LOWBIT_GROUP_TENSOR},
    {Key::kGroup, kGroupWords[2], LOWBIT_GROUP_128X128},
    {Key::kAxis, "1", LOWBIT_ALONG_ROW},
    {Key::kAxis, "0", LOWBIT_ALONG_COLUMN},
    {Key::kParams, "back", LOWBIT_PARAMS_BACK},
    {Key::kParams, "front", LOWBIT_PARAMS_FRONT},
    {Key::kZeros, "no", LOWBIT_NO},
    {Key::kZeros, "yes", LOWBIT_YES},
    {Key::kScale, "f16", LOWBIT_F16},
    {Key::kScale, "bf16", LOWBIT_BF16},
    {Key::kScale, "f32", LOWBIT_F32},
    {Key::kSigned, "yes", LOWBIT_YES},
    {Key::kSigned, "no", LOWBIT_NO},
    {Key::kSwizzled, "no", LOWBIT_NO},
    {Key::kSwizzled, "yes", LOWBIT_YES},
};

bool takes_numbers(Key key) {
  return key == Key::kBits || key == Key::kGroup || key == Key::kAlign || key == Key::kCodeAlign;
}

bool is_written(const SchemeRow& row, Key key) {
  return row.keys.has(key) && !(key == Key::kBits && row.has_width_in_name);
}

void append(std::string& list, std::string_view item) {
  if (!list.empty()) list += ", ";
  list += item;
}

// A name that parses takes nothing from the heap. Only a refusal builds a list of what is known.
std::string_view without_case_or_spaces(const char* name, char (&plain)[kLongestName]) {
  if (strnlen(name, kLongestName + 1) > kLongestName) {
    fail(LOWBIT_INVALID_ARGUMENT, "the name is longer than %zu characters", kLongestName);
  }
  size_t length = 0;
  for (const char c : std::string_view(name)) {
    if (c == ' ' || (c >= '\t' && c <= '\r')) continue;
    plain[length++] = c >= 'A' && c <= 'Z' ? char(c - 'A' + 'a') : c;
  }
  return {plain, length};
}

lowbit_format_desc parse_scheme(std::string_view word) {
  const bool ends_in_width = !word.empty() && word.back() >= '1' && word.back() <= '8';
  lowbit_format_desc desc = {};
  for (const SchemeRow& row : kSchemes) {
    desc.scheme = int32_t(row.defaults.scheme);
    if (!row.has_width_in_name && word == row.name) return desc;
    if (row.has_width_in_name && ends_in_width && word.substr(0, word.size() - 1) == row.name) {
      desc.bits = word.back() - '0';
      return desc;
    }
  }
  std::string known;
  for (const SchemeRow& row : kSchemes) {
    append(known, row.has_width_in_name ? "int1 to int8" : row.name);
  }
  fail(LOWBIT_INVALID_ARGUMENT, "unknown format \"%.*s\"; the formats are %s", int(word.size()),
       word.data(), known.c_str());
}

Key parse_key(const SchemeRow& row, std::string_view word) {
  for (const Key key : kAllKeys) {
    if (is_written(row, key) && word == key_name(key)) return key;
  }
  std::string known;
  for (const Key key : kAllKeys) {
    if (is_written(row, key)) append(known, key_name(key));
  }
  fail(LOWBIT_INVALID_ARGUMENT, "unknown key \"%.*s\"; %s takes %s", int(word.size()), word.data(),
       row.name, known.empty() ? "no keys" : known.c_str());
}

int64_t parse_value(Key key, std::string_view text) {
  for (const Word& word : kWords) {
    if (word.key == key && text == word.text) return word.value;
  }
  if (takes_numbers(key)) {
    int64_t number = 0;
    const char* end = text.data() + text.size();
    const bool whole = std::from_chars(text.data(), end, number).ptr == end;
    if (whole && number >= 1 && number <= kLargestGroup) return number;
  }
  std::string known;
  for (const Word& word : kWords) {
    if (word.key == key) append(known, word.text);
  }
  if (takes_numbers(key)) append(known, "a number from 1 to 2^30");
  fail(LOWBIT_INVALID_ARGUMENT, "%s=%.*s is not valid; expected %s", key_name(key),
       int(text.size()), text.data(), known.c_str());
}

void parse_setting(std::string_view setting, lowbit_format_desc& desc) {
  const size_t equals = setting.find('=');
  if (equals == std::string_view::npos) {
    fail(LOWBIT_INVALID_ARGUMENT, "expected key=value, but found \"%.*s\"", int(setting.size()),
         setting.data());
  }
  const Key key = parse_key(scheme_row(Scheme(desc.scheme)), setting.substr(0, equals));
  if (get_field(desc, key) != 0) {
    fail(LOWBIT_INVALID_ARGUMENT, "the key \"%s\" is given twice", key_name(key));
  }
  set_field(desc, key, parse_value(key, setting.substr(equals + 1)));
}

const char* word_for(Key key, int64_t value) {
  for (const Word& word : kWords) {
    if (word.key == key && word.value == value) return word.text;
  }
  return nullptr;
}

}  // namespace

Format parse_format(const char* name) {
  char plain[kLongestName];
  const std::string_view text = without_case_or_spaces(name, plain);
  size_t separator = text.find(':');
  lowbit_format_desc desc = parse_scheme(text.substr(0, separator));
  while (separator != std::string_view::npos) {
    const size_t start = separator + 1;
    separator = text.find(',', start);
    parse_setting(text.substr(start, separator - start), desc);
  }
  return resolve(desc);
}

const char* known_format(int64_t index) {
  static constexpr const char* kIntNames[] = {"int1", "int2", "int3", "int4",
                                              "int5", "int6", "int7", "int8"};
  static_assert(kSchemes[0].has_width_in_name);
  if (index < 0) return nullptr;
  if (!kHasAllFormats) return index < std::ssize(kBuiltNames) ? kBuiltNames[index] : nullptr;
  if (index < std::ssize(kIntNames)) return kIntNames[index];
  const int64_t row = index - std::ssize(kIntNames) + 1;
  return row < kSchemeCount ? kSchemes[row].name : nullptr;
}

// Without printf, which would take longer than a lookup of one row by a host that makes its handles
// anew for each call.
FormatName name_of(const Format& format) {
  const SchemeRow& row = scheme_row(format.scheme);
  const lowbit_format_desc desc = describe(format);
  FormatName name = {};
  char* next = name.text;
  char* const last = std::end(name.text) - 1;  // stays NUL
  const auto put_text = [&](const char* text) {
    while (*text != '\0' && next < last) *next++ = *text++;
  };
  const auto put_number = [&](int64_t number) { next = std::to_chars(next, last, number).ptr; };
  put_text(row.name);
  if (row.has_width_in_name) put_number(format.bits);
  const char* separator = ":";
  for (const Key key : kAllKeys) {
    if (!is_written(row, key)) continue;
    put_text(separator);
    put_text(key_name(key));
    put_text("=");
    const int64_t value = get_field(desc, key);
    if (const char* word = word_for(key, value)) {
      put_text(word);
    } else {
      put_number(value);
    }
    separator = ",";
  }
  return name;
}

}  // namespace lowbit
