// Which formats this build has: all, unless CMake's LOWBIT_FORMATS names some. Dispatch
// instantiates code only for those, and no Format can be made of another.
#pragma once

#include "kernels/formats/schemes.h"

#ifndef LOWBIT_FORMATS
#define LOWBIT_FORMATS ""
#endif

namespace lowbit {

inline constexpr const char* kBuiltNames[] = {LOWBIT_FORMATS};
constexpr bool kHasAllFormats = *kBuiltNames[0] == '\0';

// "int4" names one width of a scheme, and "torchao" all of them.
LOWBIT_HOST_INLINE constexpr bool is_name_of(const char* name, const SchemeRow& row, int bits) {
  for (const char* own = row.name; *own != '\0'; ++own, ++name) {
    if (*own != *name) return false;
  }
  if (row.has_width_in_name && *name++ != '0' + bits) return false;
  return *name == '\0' || *name == ':';
}

LOWBIT_HOST_INLINE constexpr bool is_built(const SchemeRow& row, int bits) {
  bool is_named = kHasAllFormats;
  for (const char* name : kBuiltNames) is_named = is_named || is_name_of(name, row, bits);
  return is_named;
}

// Whether predicate(row, bits) holds for any width of any scheme.
template <class Predicate>
LOWBIT_HOST_INLINE constexpr bool any_width_of_any_scheme(Predicate predicate) {
  for (const SchemeRow& row : kSchemes) {
    for (int bits = 1; bits <= 8; ++bits) {
      const bool exists = bits == row.defaults.bits || row.bit_widths.has(bits);
      if (exists && predicate(row, bits)) return true;
    }
  }
  return false;
}

// Whether a predicate holds for the defaults of any format of this build, at any of its widths.
template <class Predicate>
consteval bool any_built(Predicate predicate) {
  return any_width_of_any_scheme([&](const SchemeRow& row, int bits) {
    Format format = row.defaults;
    format.bits = bits;
    return is_built(row, bits) && predicate(format);
  });
}

template <Layout Which>
constexpr bool kHasLayout = kHasAllFormats ||
                            any_built([](const Format& format) { return format.layout == Which; });

template <int Bits>
constexpr bool kHasWidth = kHasAllFormats ||
                           any_built([](const Format& format) { return format.bits == Bits; });

template <Elements Type>
constexpr bool kHasElements = kHasAllFormats || any_built([](const Format& format) {
                                return format.elements == Type;
                              });

}  // namespace lowbit
