#include "src/api/quantize_options.h"

#include "src/api/boundary.h"
#include "src/format/name.h"
#include "src/format/schemes.h"

namespace lowbit {
namespace {

static_assert(int(Rounding::kStochastic) == LOWBIT_ROUNDING_STOCHASTIC &&
              int(Recipe::kSymmetricNoClip) == LOWBIT_RECIPE_SYMMETRIC_NO_CLIP);

[[noreturn]] void fail_unused(const char* option, const Format& format) {
  fail(LOWBIT_INVALID_ARGUMENT, "%s is set, but does not apply to %s", option,
       name_of(format).text);
}

Rounding resolve_rounding(const Format& format, int32_t rounding) {
  if (format.scheme == Scheme::kMx4) {
    return Rounding(read_choice(rounding, LOWBIT_ROUNDING_STOCHASTIC, "rounding"));
  }
  if (rounding != 0) fail_unused("rounding", format);
  return Rounding::kNone;
}

Recipe resolve_recipe(const Format& format, Recipe recipe) {
  const Choices& recipes = scheme_row(format.scheme).recipes;
  if (recipe == Recipe::kNone) {
    if (recipes.has(Recipe::kTriton)) return Recipe::kTriton;
    if (!recipes.has(Recipe::kSymmetric)) return Recipe::kNone;
    return format.has_zeros ? Recipe::kAsymmetric : Recipe::kSymmetric;
  }
  if (!recipes.has(recipe)) fail_unused("this recipe", format);
  if (recipe == Recipe::kAsymmetric && !format.has_zeros) {
    fail(LOWBIT_INVALID_ARGUMENT, "the asymmetric recipe needs zeros=yes");
  }
  if (recipe == Recipe::kSymmetricNoClip && format.bits == 1) {
    fail(LOWBIT_INVALID_ARGUMENT, "the symmetric_no_clip recipe needs 2 bits or more");
  }
  return recipe;
}

}  // namespace

QuantizeOptions resolve_options(const Format& format, int32_t rounding, int32_t recipe,
                                uint64_t seed, float scale_ub) {
  QuantizeOptions options = {.rounding = resolve_rounding(format, rounding),
                             .recipe = resolve_recipe(format, Recipe(recipe)),
                             .seed = seed};
  if (seed != 0 && options.rounding != Rounding::kStochastic) {
    fail(LOWBIT_INVALID_ARGUMENT, "seed is set, but the rounding is not stochastic");
  }
  if (scale_ub == 0) return options;
  if (scheme_row(format.scheme).layout != Layout::kFp8) fail_unused("scale_ub", format);
  if (is_nan(scale_ub) || scale_ub < 0) {
    fail(LOWBIT_INVALID_ARGUMENT, "scale_ub is %g, but must be positive", double(scale_ub));
  }
  options.scale_ub = scale_ub;
  return options;
}

}  // namespace lowbit
