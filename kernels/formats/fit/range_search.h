// search=mse: choosing the range that a group's parameters are fitted to.
//
// A narrower range clips a few values and rounds the rest more finely. Each trial range goes
// through the codec's own fit(), so this serves every format that can_search(), and tries
// only grids that it can store.
//
// No GPU kernel searches, so the two large steps are host functions, kept out of line for size.
#pragma once

#include "kernels/formats/fit/grids.h"

namespace lowbit {

template <ScalarCodec Codec, ValueSource Values>
class RangeSearch {
 public:
  LOWBIT_VISITING RangeSearch(const Codec& codec, const Format& format, int64_t group,
                              const QuantizeOptions& options, const Values& values,
                              const Region& region)
      : codec_(codec),
        format_(format),
        group_(group),
        options_(options),
        values_(values),
        region_(region) {}

  // Leaves the chosen parameters stored. They are never worse than those of the whole range.
  LOWBIT_VISITING Encoder run(const GroupStats& whole) {
    const Encoder unsearched = fit(whole);
    if (!unsearched.valid || whole.low == whole.high) return unsearched;
    const double unsearched_error = stored_error(unsearched);
    const bool has_two_ends = format_.offsets != Offsets::kNone &&
                              options_.recipe != Recipe::kSymmetric &&
                              options_.recipe != Recipe::kSymmetricNoClip;
    centre_ = has_two_ends ? whole.low / 2 + whole.high / 2 : 0;

    // From the whole range down to a quarter of it, and then closely around the best of those.
    const GroupStats coarse = best_of([&](int i) {
      const float share = 1 - 0.05F * float(i);
      return scaled(whole, share, share);
    });
    const GroupStats fine = best_of([&](int i) {
      const float both = 1 + float(i - 8) / 128;
      return has_two_ends
                 ? scaled(coarse, 1 + float((i & 3) - 2) / 32, 1 + float((i >> 2) - 2) / 32)
                 : scaled(coarse, both, both);
    });
    const Encoder found = fit(fine);
    if (found.valid && stored_error(found) < unsearched_error) return found;
    return fit(whole);
  }

 private:
  __attribute__((noinline)) Encoder fit(const GroupStats& range) const {
    return codec_.fit(group_, range, options_);
  }

  LOWBIT_VISITING GroupStats scaled(GroupStats stats, float low, float high) const {
    stats.low = centre_ + (stats.low - centre_) * low;
    stats.high = centre_ + (stats.high - centre_) * high;
    return stats;
  }

  template <class Range>
  LOWBIT_VISITING GroupStats best_of(Range range) const {
    Grids grids(format_);
    LOWBIT_NO_UNROLL
    for (int i = 0; i < kGrids; ++i) {
      fit(range(i));
      const Params params = codec_.params(group_);
      if (grids.levels != nullptr) {
        grids.base[i] = 0;
        grids.scale[i] = params.scale;
      } else {
        grids.base[i] = codec_.decode(0, params);
        grids.scale[i] = (codec_.decode(uint8_t(grids.top), params) - grids.base[i]) / grids.top;
      }
    }
    return range(values_.closest(region_, grids));
  }

  // The squared error under the stored parameters. Unlike a grid's, it has the codec's roundings.
  __attribute__((noinline)) double stored_error(const Encoder& encoder) const {
    const Params params = codec_.params(group_);
    double sum = 0;
    values_.for_each(region_, [&](float x) {
      const double error = double(codec_.decode(codec_.encode(x, encoder), params)) - double(x);
      sum += error * error;
    });
    return sum;
  }

  const Codec& codec_;
  const Format& format_;
  const int64_t group_;
  const QuantizeOptions& options_;
  const Values& values_;
  const Region region_;
  float centre_ = 0;
};

}  // namespace lowbit
