// Resolves how a format's values are to be chosen.
#pragma once

#include "kernels/codec/group.h"

namespace lowbit {

// Takes the ABI's fields, where zero means "default". Fails on one that the format has no use for.
QuantizeOptions resolve_options(const Format& format, int32_t rounding, int32_t recipe,
                                uint64_t seed, float scale_ub);

}  // namespace lowbit
