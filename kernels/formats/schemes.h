// The table of schemes: one row for each family of formats.
#pragma once

#include "kernels/formats/codecs/gguf_blocks.h"
#include "kernels/formats/scheme_row.h"

namespace lowbit {
namespace rows {

using enum Key;
using enum DType;

constexpr SchemeRow fp8(const char* name, Scheme scheme, Elements elements,
                        const char* examples = "") {
  return {.name = name,
          .defaults = {.scheme = scheme,
                       .bits = 8,
                       .group = kGroupIsRow,
                       .scale_dtype = kF32,
                       .layout = Layout::kFp8,
                       .elements = elements},
          .keys = {kGroup},
          .group_sizes = GroupSizes::kFp8Shapes,
          .recipes = {Recipe::kTriton, Recipe::kTorch, Recipe::kCuda},
          .examples = examples};
}

constexpr SchemeRow ocp_mx(const char* name, Scheme scheme, int bits, Elements elements,
                           const char* examples = "") {
  return {.name = name,
          .defaults = {.scheme = scheme,
                       .bits = bits,
                       .group = 32,
                       .layout = Layout::kOcp,
                       .elements = elements,
                       .scales = Scales::kExponent},
          .keys = {kSwizzled},
          .roundings = {Rounding::kFloor, Rounding::kCeil, Rounding::kEven, Rounding::kRceil},
          .rounding = Rounding::kFloor,
          .examples = examples};
}

// What a GGUF block's numbers mean. The rest of its traits follow from its layout.
struct BlockMeaning {
  int group;
  Elements elements = Elements::kUniform;
  uint8_t zero_code = 0;
  bool has_minimums = false;
  Fit fit;
};

constexpr CodeOrder code_order_of(const BlockLayout& block) {
  if (block.cols != 32 || block.codes.high.width > 0) return CodeOrder::kBitFields;
  if (block.codes.low.width == 8) return CodeOrder::kStream;
  const bool in_halves = block.codes.low.width == 4 && block.codes.low.run() == 16;
  return in_halves ? CodeOrder::kHalves : CodeOrder::kBitFields;
}

constexpr SchemeRow gguf(const char* name, Scheme scheme, const BlockLayout& block,
                         const BlockMeaning& meaning) {
  const Scales scales = block.sub_scale_coding != SubScaleCoding::kNone ? Scales::kSubScale
                        : meaning.fit == Fit::kExponent                 ? Scales::kExponent
                                                                        : Scales::kFloat;
  const Offsets minimums = scales != Scales::kSubScale    ? Offsets::kBias
                           : block.sub_scales.bits() == 4 ? Offsets::kNibbleMinimum
                                                          : Offsets::kSubMinimum;
  return {.name = name,
          .defaults = {.scheme = scheme,
                       .bits = block.codes.bits(),
                       .group = meaning.group,
                       .scale_dtype = scales == Scales::kFloat ? kF16 : kNone,
                       .layout = Layout::kGguf,
                       .elements = meaning.elements,
                       .zero_code = meaning.zero_code,
                       .scales = scales,
                       .top_exponent = TopExponent::kOrdinary,
                       .offsets = meaning.has_minimums ? minimums : Offsets::kNone,
                       .param_place = ParamPlace::kInBlock,
                       .code_order = code_order_of(block),
                       .flipped_bits = uint8_t(block.codes.bits() == 8 ? 0x80 : 0),
                       .fit = meaning.fit,
                       .block = block}};
}

// In the order of Scheme.
inline constexpr SchemeRow kSchemes[] = {
    {.name = "int",
     .defaults = {.scheme = Scheme::kInt,
                  .bits = 0,
                  .group = 128,
                  .scale_dtype = kF16,
                  .layout = Layout::kInt,
                  .offsets = Offsets::kCodeZero},
     .keys = {kBits, kGroup, kZeros, kScale},
     .has_width_in_name = true,
     .bit_widths = {1, 2, 3, 4, 5, 6, 7, 8},
     .scale_dtypes = {kF16, kBF16, kF32},
     .group_sizes = GroupSizes::kAnyOrRow,
     .examples = "int1:group=32 int2:group=64,zeros=yes int3:group=row,scale=f32 int4:group=32 "
                 "int4:zeros=yes,scale=bf16 int5:group=13 int6:group=96 int7:group=32 "
                 "int8:group=32"},
    {.name = "torchao",
     .defaults = {.scheme = Scheme::kTorchao,
                  .bits = 4,
                  .group = kGroupIsRow,
                  .scale_dtype = kF32,
                  .has_zeros = true,
                  .layout = Layout::kTorchao,
                  .offsets = Offsets::kSignedZero,
                  .code_order = CodeOrder::kShuffled,
                  .flipped_bits = 0x80},
     .keys = {kBits, kGroup, kZeros},
     .bit_widths = {1, 2, 3, 4, 5, 6, 7, 8},
     .group_sizes = GroupSizes::kAnyOrRow,
     .recipes = {Recipe::kAsymmetric, Recipe::kSymmetric, Recipe::kSymmetricNoClip},
     .examples = "torchao torchao:bits=3,group=32 torchao:bits=5,zeros=no torchao:bits=8,group=32"},
    {.name = "fbgemm",
     .defaults = {.scheme = Scheme::kFbgemm,
                  .bits = 4,
                  .group = kGroupIsRow,
                  .scale_dtype = kF16,
                  .layout = Layout::kFbgemm,
                  .offsets = Offsets::kBias,
                  .param_place = ParamPlace::kInRow},
     .keys = {kBits, kParams, kAlign, kCodeAlign, kScale},
     .bit_widths = {2, 4, 8},
     .scale_dtypes = {kF16, kF32},
     .examples = "fbgemm:bits=2 fbgemm:params=front fbgemm:bits=8"},
    {.name = "deepspeed",
     .defaults = {.scheme = Scheme::kDeepspeed,
                  .bits = 8,
                  .group = 64,
                  .scale_dtype = kF16,
                  .has_zeros = true,
                  .layout = Layout::kDeepspeed,
                  .scales = Scales::kReciprocal,
                  .offsets = Offsets::kBias,
                  .code_order = CodeOrder::kSwappedPairs},
     .keys = {kBits, kGroup, kAxis, kScale},
     .bit_widths = {4, 8},
     .scale_dtypes = {kF16, kBF16, kF32},
     .group_sizes = GroupSizes::kAny,
     .examples = "deepspeed:bits=4,group=32 deepspeed:group=32,scale=bf16 "
                 "deepspeed:group=4,axis=0,scale=f32"},
    {.name = "mx4",
     .defaults = {.scheme = Scheme::kMx4,
                  .bits = 4,
                  .group = 32,
                  .layout = Layout::kMx4,
                  .elements = Elements::kE2m1,
                  .scales = Scales::kExponent,
                  .top_exponent = TopExponent::kInfinity,
                  .param_place = ParamPlace::kAfterGroup},
     .keys = {kGroup},
     .group_sizes = GroupSizes::kEven,
     .roundings = {Rounding::kEven, Rounding::kNearest, Rounding::kFloor, Rounding::kCeil,
                   Rounding::kStochastic},
     .rounding = Rounding::kEven,
     .examples = "mx4 mx4:group=6"},
    fp8("fp8_e4m3", Scheme::kFp8E4m3, Elements::kE4m3, "fp8_e4m3 fp8_e4m3:group=tensor"),
    fp8("fp8_e4m3fnuz", Scheme::kFp8E4m3Fnuz, Elements::kE4m3Fnuz),
    fp8("fp8_e5m2", Scheme::kFp8E5m2, Elements::kE5m2, "fp8_e5m2 fp8_e5m2:group=128x128"),
    {.name = "executorch",
     .defaults = {.scheme = Scheme::kExecutorch,
                  .bits = 8,
                  .group = kGroupIsRow,
                  .scale_dtype = kF32,
                  .layout = Layout::kExecutorch,
                  .offsets = Offsets::kFloatZero,
                  .code_order = CodeOrder::kSwappedPairs,
                  .flipped_bits = 0x80},
     .keys = {kBits, kGroup, kZeros, kScale, kSigned},
     .bit_widths = {2, 4, 8},
     .scale_dtypes = {kF16, kBF16, kF32},
     .group_sizes = GroupSizes::kAnyOrRow,
     .examples = "executorch executorch:bits=4,group=32,zeros=yes,scale=f16"},
    ocp_mx("mxfp4", Scheme::kMxFp4, 4, Elements::kE2m1, "mxfp4:swizzled=yes"),
    ocp_mx("mxfp8_e4m3", Scheme::kMxFp8E4m3, 8, Elements::kE4m3),
    ocp_mx("mxfp8_e5m2", Scheme::kMxFp8E5m2, 8, Elements::kE5m2),
    {.name = "nvfp4",
     .defaults = {.scheme = Scheme::kNvFp4,
                  .bits = 4,
                  .group = 16,
                  .layout = Layout::kOcp,
                  .elements = Elements::kE2m1,
                  .scales = Scales::kE4m3},
     .keys = {kSwizzled}},
    gguf("q4_0", Scheme::kQ40, BlockQ40::layout(),
         {.group = 32, .zero_code = 8, .fit = Fit::kSignedPeak}),
    gguf("q4_1", Scheme::kQ41, BlockQ41::layout(),
         {.group = 32, .has_minimums = true, .fit = Fit::kRange}),
    gguf("q5_0", Scheme::kQ50, BlockQ50::layout(),
         {.group = 32, .zero_code = 16, .fit = Fit::kSignedPeak}),
    gguf("q8_0", Scheme::kQ80, BlockQ80::layout(),
         {.group = 32, .zero_code = 128, .fit = Fit::kPeak}),
    gguf("q4_k", Scheme::kQ4K, BlockQ4K::layout(),
         {.group = 32, .has_minimums = true, .fit = Fit::kBlockSearch}),
    gguf("q5_k", Scheme::kQ5K, BlockQ5K::layout(),
         {.group = 32, .has_minimums = true, .fit = Fit::kBlockSearch}),
    gguf("q6_k", Scheme::kQ6K, BlockQ6K::layout(),
         {.group = 16, .zero_code = 32, .fit = Fit::kBlockSearch}),
    gguf("gguf_mxfp4", Scheme::kGgufMxFp4, BlockMxFp4::layout(),
         {.group = 32, .elements = Elements::kE2m1, .fit = Fit::kExponent}),
    gguf("q5_1", Scheme::kQ51, BlockQ51::layout(),
         {.group = 32, .has_minimums = true, .fit = Fit::kRange}),
    gguf("q2_k", Scheme::kQ2K, BlockQ2K::layout(),
         {.group = 16, .has_minimums = true, .fit = Fit::kBlockSearch}),
    gguf("q3_k", Scheme::kQ3K, BlockQ3K::layout(),
         {.group = 16, .zero_code = 4, .fit = Fit::kBlockSearch}),
    gguf("iq4_nl", Scheme::kIq4Nl, BlockQ40::layout(),
         {.group = 32, .elements = Elements::kIq4, .fit = Fit::kBlockSearch}),
    gguf("iq4_xs", Scheme::kIq4Xs, BlockIq4Xs::layout(),
         {.group = 32, .elements = Elements::kIq4, .fit = Fit::kBlockSearch}),
    {.name = "nf4",
     .defaults = {.scheme = Scheme::kNf4,
                  .bits = 4,
                  .group = 64,
                  .scale_dtype = kF32,
                  .layout = Layout::kNf4,
                  .elements = Elements::kNf4,
                  .code_order = CodeOrder::kSwappedPairs},
     .keys = {kGroup},
     .group_sizes = GroupSizes::kEven},
    gguf("tq2_0", Scheme::kTq20, BlockTq20::layout(),
         {.group = 256, .zero_code = 1, .fit = Fit::kPeak}),
};

}  // namespace rows

using rows::kSchemes;

constexpr int kSchemeCount = sizeof kSchemes / sizeof *kSchemes;

LOWBIT_HOST_INLINE constexpr const SchemeRow& scheme_row(Scheme scheme) {
  return kSchemes[int(scheme) - 1];
}

// Whether any scheme's defaults satisfy a predicate.
template <class Predicate>
consteval bool any_scheme(Predicate predicate) {
  for (const SchemeRow& row : kSchemes) {  // NOLINT(*-use-anyofallof): <algorithm> is slow to read
    if (predicate(row.defaults)) return true;
  }
  return false;
}

}  // namespace lowbit
