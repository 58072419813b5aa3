#include "kernels/formats/rules.h"

#include <algorithm>

#include "kernels/formats/built.h"
#include "kernels/formats/codecs/fbgemm.h"

namespace lowbit {
namespace {

consteval bool is_in_order() {
  for (int i = 0; i < kSchemeCount; ++i) {
    if (int(kSchemes[i].defaults.scheme) != i + 1) return false;
  }
  return true;
}
static_assert(is_in_order(), "scheme_row() finds a row by its number");

// The bytes of a block that its traits account for. Nothing would write any other.
constexpr int64_t described_bytes(const Format& format) {
  const BlockLayout& block = format.block;
  const int64_t code_bytes = block.cols * block.codes.bits() / 8;
  if (!has_sub_scales(format)) return code_bytes + scale_size(format) + offset_size(format);
  const int64_t sub_scale_bytes = groups_in_block(format) * block.sub_scales.bits() / 8;
  return code_bytes + outer_scale_count(format) * (size_of(DType::kF16) + sub_scale_bytes);
}

// What the kernels take for granted of a format in blocks.
constexpr bool breaks_block_rules(const Format& format) {
  if (!has_blocks(format)) return false;
  const bool size_suits = format.block.cols == 32 || format.block.cols == 256;
  const bool groups_suit = has_sub_scales(format) ? (format.group == 16 || format.group == 32) &&
                                                        format.block.cols == kSubScaledBlockCols &&
                                                        format.fit == Fit::kBlockSearch
                                                  : format.group == format.block.cols;
  const bool minimum_is_placed =
      !has_bias(format) || format.block.minimum_at != format.block.scale_at;
  return !size_suits || !groups_suit || !minimum_is_placed ||
         described_bytes(format) != format.block.bytes || (has_levels(format) && format.bits != 4);
}
static_assert(!any_scheme(breaks_block_rules));

constexpr bool is_a_format(const char* name) {
  return any_width_of_any_scheme(
      [=](const SchemeRow& row, int bits) { return is_name_of(name, row, bits); });
}
static_assert(kHasAllFormats || std::ranges::all_of(kBuiltNames, is_a_format),
              "LOWBIT_FORMATS has a name that is no format's");

const char* why_not_whole_groups(const Format& format, int64_t cols) {
  if (format.group > 0 && cols % format.group != 0) return "the group size must divide the columns";
  return cols * format.bits % 8 != 0 ? "a row's codes must fill whole bytes" : nullptr;
}

const char* why_not_blocks(int64_t block_cols, int64_t cols) {
  if (cols % block_cols == 0) return nullptr;
  if (block_cols == 16) return "its columns come in blocks of 16";
  if (block_cols == 32) return "its columns come in blocks of 32";
  assert(block_cols == 256);
  return "its columns come in blocks of 256";
}

const char* why_not_deepspeed(const Format& format, int64_t rows, int64_t cols) {
  if (format.groups_run_down && rows % format.group != 0) {
    return "the group size must divide the rows";
  }
  if (!format.groups_run_down && cols % format.group != 0) {
    return "the group size must divide the columns";
  }
  return format.bits == 4 && cols % 2 != 0 ? "4-bit codes need an even number of columns" : nullptr;
}

}  // namespace

const char* why_not_group(const SchemeRow& row, int64_t group) {
  if (row.group_sizes == GroupSizes::kFp8Shapes) {
    const bool is_shape = (group < 0 && group >= kGroupIsSquare) || group == kSquareSide;
    return is_shape ? nullptr : "use row, tensor, 128 or 128x128";
  }
  if (group == kGroupIsRow) {
    return row.group_sizes == GroupSizes::kAnyOrRow ? nullptr : "the group must be a number";
  }
  if (group == kGroupIsTensor || group == kGroupIsSquare) return "only FP8 has that group";
  if (group < 1 || group > kLargestGroup) return "the group size must be from 1 to 2^30";
  const bool must_be_even = row.group_sizes == GroupSizes::kEven;
  return must_be_even && group % 2 != 0 ? "the group size must be even" : nullptr;
}

// FBGEMM's 8-bit rows with the parameters at the back are the only ones it gives f32 parameters.
DType default_scale_dtype(const SchemeRow& row, int bits, bool params_in_front) {
  const bool is_wide = row.defaults.layout == Layout::kFbgemm && bits == 8 && !params_in_front;
  return is_wide ? DType::kF32 : row.defaults.scale_dtype;
}

Format with_keys_applied(Format format) {
  const SchemeRow& row = scheme_row(format.scheme);
  if (row.keys.has(Key::kZeros) && !format.has_zeros) format.offsets = Offsets::kNone;
  if (!row.keys.has(Key::kBits)) return format;

  // A scheme's row may say flipped or swapped, but those apply only at 8 bits and at 4.
  if (!has_bias(format) && !format.is_unsigned) format.zero_code = uint8_t(1 << (format.bits - 1));
  if (format.bits != 8 || format.is_unsigned) format.flipped_bits = 0;
  if (format.code_order == CodeOrder::kSwappedPairs && format.bits != 4) {
    format.code_order = CodeOrder::kStream;
  }
  // At these two widths, torchao's shuffle is an order that other formats have too.
  if (format.code_order == CodeOrder::kShuffled && (format.bits == 4 || format.bits == 8)) {
    format.code_order = format.bits == 4 ? CodeOrder::kHalves : CodeOrder::kStream;
  }
  if (format.layout == Layout::kInt && format.bits == 1 && !format.has_zeros) {
    format.elements = Elements::kSigns;
  }
  return format;
}

Format rowwise_fp8(Elements elements) {
  const auto* row = std::ranges::find_if(kSchemes, [&](const SchemeRow& candidate) {
    return is_scaled_fp8(candidate.defaults) && candidate.defaults.elements == elements;
  });
  assert(row != kSchemes + kSchemeCount);
  return row->defaults;
}

Format grouped_int8(int64_t group) {
  Format format = scheme_row(Scheme::kInt).defaults;
  format.bits = 8;
  format.group = group;
  format.scale_dtype = DType::kF32;
  return with_keys_applied(format);
}

const char* why_not_shape(const Format& format, int64_t rows, int64_t cols) {
  switch (format.layout) {
    case Layout::kInt:
    case Layout::kFbgemm:
    case Layout::kMx4:
    case Layout::kFp8: return nullptr;
    case Layout::kTorchao:
      if (cols % 32 != 0) return "its columns are packed in blocks of 32";
      return why_not_whole_groups(format, cols);
    case Layout::kDeepspeed: return why_not_deepspeed(format, rows, cols);
    case Layout::kExecutorch:
    case Layout::kNf4: return why_not_whole_groups(format, cols);
    case Layout::kOcp: return why_not_blocks(format.group, cols);
    case Layout::kGguf: return why_not_blocks(format.block.cols, cols);
  }
  LOWBIT_UNREACHABLE();
}

int64_t row_bytes(const Format& format, int64_t cols) {
  switch (format.param_place) {
    case ParamPlace::kPlanes: return stream_bytes(cols, format.bits);
    case ParamPlace::kInRow: return round_up(fused_row_layout(format, cols).end, format.row_align);
    case ParamPlace::kAfterGroup:
      return ceil_div(cols, format.group) *
             (stream_bytes(format.group, format.bits) + scale_size(format));
    case ParamPlace::kInBlock: return format.block.index_of(cols) * format.block.bytes;
  }
  LOWBIT_UNREACHABLE();
}

}  // namespace lowbit
