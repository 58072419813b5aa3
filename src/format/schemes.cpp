#include "src/format/schemes.h"

#include "kernels/codec/fbgemm.h"

namespace lowbit {
namespace {

using enum Key;
using enum DType;

const char* why_not_torchao(const Format& format, int64_t /*rows*/, int64_t cols) {
  if (cols % 32 != 0) return "its columns are packed in blocks of 32";
  if (format.group != kGroupIsRow && cols % format.group != 0) {
    return "the group size must divide the columns";
  }
  return nullptr;
}

const char* why_not_deepspeed(const Format& format, int64_t rows, int64_t cols) {
  if (format.groups_along_columns && rows % format.group != 0) {
    return "the group size must divide the rows";
  }
  if (!format.groups_along_columns && cols % format.group != 0) {
    return "the group size must divide the columns";
  }
  return format.bits == 4 && cols % 2 != 0 ? "4-bit codes need an even number of columns" : nullptr;
}

int64_t fbgemm_row_bytes(const Format& format, int64_t cols) {
  return round_up(fbgemm_offsets(format, cols).end, format.row_align);
}

int64_t mx4_row_bytes(const Format& format, int64_t cols) {
  return ceil_div(cols, format.group) * (format.group / 2 + 1);
}

constexpr SchemeRow fp8_row(const char* name, Scheme scheme) {
  return {.name = name,
          .layout = Layout::kFp8,
          .defaults = {scheme, 8, kGroupIsRow, kF32},
          .keys = {kGroup},
          .group_may_be_row = true,
          .recipes = {Recipe::kTriton, Recipe::kTorch, Recipe::kCuda}};
}

// In the order of Scheme.
constexpr SchemeRow kSchemes[] = {
    {.name = "int",
     .layout = Layout::kInt,
     .defaults = {Scheme::kInt, 0, 128, kF16},
     .keys = {kBits, kGroup, kZeros, kScale},
     .bit_widths = {1, 2, 3, 4, 5, 6, 7, 8},
     .scale_dtypes = {kF16, kBF16, kF32},
     .group_may_be_row = true,
     .zeros_dtype = kU8},
    {.name = "torchao",
     .layout = Layout::kTorchao,
     .defaults = {Scheme::kTorchao, 4, kGroupIsRow, kF32, /*has_zeros=*/true},
     .keys = {kBits, kGroup, kZeros},
     .bit_widths = {1, 2, 3, 4, 5, 6, 7, 8},
     .group_may_be_row = true,
     .zeros_dtype = kI8,
     .recipes = {Recipe::kAsymmetric, Recipe::kSymmetric, Recipe::kSymmetricNoClip},
     .why_not_shape = why_not_torchao},
    {.name = "fbgemm",
     .layout = Layout::kFbgemm,
     .defaults = {Scheme::kFbgemm, 4, kGroupIsRow, kF16},
     .keys = {kBits, kParams, kAlign, kCodeAlign, kScale},
     .bit_widths = {2, 4, 8},
     .scale_dtypes = {kF16, kF32},
     .has_scales_plane = false,
     .row_bytes = fbgemm_row_bytes},
    {.name = "deepspeed",
     .layout = Layout::kDeepspeed,
     .defaults = {Scheme::kDeepspeed, 8, 64, kF16, /*has_zeros=*/true},
     .keys = {kBits, kGroup, kAxis, kScale},
     .bit_widths = {4, 8},
     .scale_dtypes = {kF16, kBF16, kF32},
     .why_not_shape = why_not_deepspeed},
    {.name = "mx4",
     .layout = Layout::kMx4,
     .defaults = {Scheme::kMx4, 4, 32, DType::kNone},
     .keys = {kGroup},
     .has_scales_plane = false,
     .row_bytes = mx4_row_bytes},
    fp8_row("fp8_e4m3", Scheme::kFp8E4m3),
    fp8_row("fp8_e4m3fnuz", Scheme::kFp8E4m3Fnuz),
    fp8_row("fp8_e5m2", Scheme::kFp8E5m2),
};

}  // namespace

std::span<const SchemeRow> all_schemes() { return kSchemes; }

const SchemeRow& scheme_row(Scheme scheme) { return kSchemes[int(scheme) - 1]; }

}  // namespace lowbit
