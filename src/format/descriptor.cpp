#include "src/format/descriptor.h"

#include <iterator>
#include <string>

#include "kernels/formats/built.h"
#include "src/failure.h"

namespace lowbit {
namespace {

static_assert(int(DType::kI8) == LOWBIT_I8 && kGroupIsSquare == LOWBIT_GROUP_128X128);

constexpr int64_t kLargestAlignment = 4096;

struct Field {
  const char* key;
  int32_t lowbit_format_desc::*member;  // null for the one 64-bit field
};

// In the order of Key.
constexpr Field kFields[] = {
    {"bits", &lowbit_format_desc::bits},        {"group", nullptr},
    {"axis", &lowbit_format_desc::group_along}, {"params", &lowbit_format_desc::params},
    {"align", &lowbit_format_desc::row_align},  {"code_align", &lowbit_format_desc::code_align},
    {"zeros", &lowbit_format_desc::zeros},      {"scale", &lowbit_format_desc::scale_dtype},
    {"signed", &lowbit_format_desc::is_signed}, {"swizzled", &lowbit_format_desc::swizzled},
};

// Null if the value is allowed for a key that the scheme has.
const char* why_not_value(const SchemeRow& row, Key key, int64_t value) {
  const auto unless = [](bool allowed, const char* reason) { return allowed ? nullptr : reason; };
  switch (key) {
    case Key::kBits: return unless(row.bit_widths.has(value), "it has no such bit width");
    case Key::kGroup: return why_not_group(row, value);
    case Key::kAlign: return unless(value >= 1 && value <= kLargestAlignment, "use 1 to 4096");
    case Key::kCodeAlign: return unless(value == 1 || value == 4, "use 1 or 4");
    case Key::kScale: return unless(row.scale_dtypes.has(value), "it has no such scale type");
    case Key::kAxis:
    case Key::kParams:
    case Key::kZeros:
    case Key::kSigned:
    case Key::kSwizzled: return unless(value == 1 || value == 2, "lowbit.h has no such constant");
  }
  LOWBIT_UNREACHABLE();
}

[[noreturn]] void fail_as_left_out(const SchemeRow& row, int bits) {
  std::string built;
  for (const char* name : kBuiltNames) built += (built.empty() ? "" : ", ") + std::string(name);
  fail(LOWBIT_UNSUPPORTED, "this build leaves out %s%s; it has %s", row.name,
       row.has_width_in_name ? std::to_string(bits).c_str() : "", built.c_str());
}

}  // namespace

const char* key_name(Key key) { return kFields[int(key)].key; }

int64_t get_field(const lowbit_format_desc& desc, Key key) {
  return key == Key::kGroup ? desc.group_size : desc.*kFields[int(key)].member;
}

void set_field(lowbit_format_desc& desc, Key key, int64_t value) {
  if (key == Key::kGroup) {
    desc.group_size = value;
  } else {
    desc.*kFields[int(key)].member = int32_t(value);
  }
}

const char* dtype_name(DType dtype) {
  constexpr const char* kNames[] = {"unset", "f32",   "f16",   "bf16",
                                    "int32", "int64", "uint8", "int8"};
  return unsigned(dtype) < std::size(kNames) ? kNames[int(dtype)] : "unknown";
}

Format resolve(const lowbit_format_desc& desc) {
  if (desc.scheme < 1 || desc.scheme > kSchemeCount) {
    fail(LOWBIT_INVALID_ARGUMENT, "scheme is %d, which is no LOWBIT_SCHEME constant", desc.scheme);
  }
  const SchemeRow& row = scheme_row(Scheme(desc.scheme));
  lowbit_format_desc full = describe(row.defaults);
  full.scale_dtype =
      int32_t(default_scale_dtype(row, desc.bits, desc.params == LOWBIT_PARAMS_FRONT));
  for (const Key key : kAllKeys) {
    const int64_t value = get_field(desc, key) != 0 ? get_field(desc, key) : get_field(full, key);
    const char* fixed = value == get_field(full, key) ? nullptr : "it has no such key";
    if (const char* reason = row.keys.has(key) ? why_not_value(row, key, value) : fixed) {
      if (key == Key::kScale) {
        fail(LOWBIT_INVALID_ARGUMENT, "%s cannot have scale=%s: %s", row.name,
             dtype_name(DType(value)), reason);
      }
      if (key == Key::kGroup && value < 0 && value >= kGroupIsSquare) {
        fail(LOWBIT_INVALID_ARGUMENT, "%s cannot have group=%s: %s", row.name,
             kGroupWords[-1 - value], reason);
      }
      fail(LOWBIT_INVALID_ARGUMENT, "%s cannot have %s=%lld: %s", row.name, key_name(key),
           ll(value), reason);
    }
    set_field(full, key, value);
  }
  if (full.is_signed == LOWBIT_NO && full.bits != 8) {
    fail(LOWBIT_INVALID_ARGUMENT, "%s cannot have signed=no: only 8 bits can", row.name);
  }
  if (!is_built(row, full.bits)) fail_as_left_out(row, full.bits);
  Format format = row.defaults;
  format.bits = full.bits;
  format.group = full.group_size;
  format.scale_dtype = DType(full.scale_dtype);
  format.has_zeros = full.zeros == LOWBIT_YES;
  format.groups_run_down = full.group_along == LOWBIT_ALONG_COLUMN;
  format.params_in_front = full.params == LOWBIT_PARAMS_FRONT;
  format.is_unsigned = full.is_signed == LOWBIT_NO;
  format.swizzled = full.swizzled == LOWBIT_YES;
  format.row_align = int16_t(full.row_align);
  format.code_align = int16_t(full.code_align);
  return with_keys_applied(format);
}

lowbit_format_desc describe(const Format& format) {
  return {.struct_size = sizeof(lowbit_format_desc),
          .scheme = int32_t(format.scheme),
          .bits = format.bits,
          .group_size = format.group,
          .group_along = format.groups_run_down ? LOWBIT_ALONG_COLUMN : LOWBIT_ALONG_ROW,
          .scale_dtype = int32_t(format.scale_dtype),
          .zeros = format.has_zeros ? LOWBIT_YES : LOWBIT_NO,
          .params = format.params_in_front ? LOWBIT_PARAMS_FRONT : LOWBIT_PARAMS_BACK,
          .row_align = format.row_align,
          .code_align = format.code_align,
          .is_signed = format.is_unsigned ? LOWBIT_NO : LOWBIT_YES,
          .swizzled = format.swizzled ? LOWBIT_YES : LOWBIT_NO};
}

}  // namespace lowbit
