#include "kernels/drivers/calibrated/weighted_fit.h"

#include "kernels/formats/elements/element.h"
#include "kernels/formats/fit/quantize_group.h"

namespace lowbit {
namespace {

// A search needs levels that rise, which E2M1's do not by code. Its two zeros are both here.
constexpr Levels kRisingE2m1 = {{-12, -8, -6, -4, -3, -2, -1, 0, 0, 1, 2, 3, 4, 6, 8, 12}};

// Tries ranges through the codec's own fit(), so that it tries only grids that can be stored.
// Unlike RangeSearch it also widens a range, since that may put a weighty value on the grid.
template <ScalarCodec Codec>
class WeightedRanges {
 public:
  WeightedRanges(const WeightedValues& values, const Matrix& out, const QuantizeOptions& options,
                 int64_t top, int64_t group)
      : values_(values),
        out_(out),
        options_(options),
        top_(top),
        group_(group),
        grids_(out.format) {
    if (out.format.elements == Elements::kE2m1) grids_.levels = &kRisingE2m1;
  }

  Encoder run() {
    const Format& format = out_.format;
    const GroupStats whole = whole_stats(values_, format, region_of(out_, top_, group_));
    const Encoder unsearched = fit(whole);
    // DeepSpeed decodes in its scales' type, and bf16 bends a grid of 256 codes out of shape.
    const bool is_no_grid =
        has_fp8_elements(format) || (format.scales == Scales::kReciprocal &&
                                     format.scale_dtype == DType::kBF16 && format.bits == 8);
    if (!unsearched.valid || !whole.finite() || whole.low == whole.high || is_no_grid)
      return unsearched;
    const bool has_two_ends = format.offsets != Offsets::kNone &&
                              options_.recipe != Recipe::kSymmetric &&
                              options_.recipe != Recipe::kSymmetricNoClip;
    centre_ = has_two_ends ? whole.low / 2 + whole.high / 2 : 0;
    best_ = whole;

    // The whole range is first, to win a tie.
    try_around(whole,
               [](int i) { return both(i < 14 ? 1 - 0.05F * float(i) : 0.25F * float(i - 9)); });
    if (format.scales == Scales::kExponent) return fit(best_);
    // A third of a code, or with few codes about a sixteenth of the range.
    const float step = min(0.6F / grids_.top, 0.06F);
    for (const float size : {step, step / 3}) {
      try_around(best_, [&](int i) {
        if (!has_two_ends) return both(1 + size * (float(i) - 7.5F) / 3);
        return Shares{1 + size * (float(i & 3) - 1.5F), 1 + size * (float(i >> 2) - 1.5F)};
      });
    }
    return fit(best_);
  }

 private:
  // What each end of a range is multiplied by.
  struct Shares {
    float low;
    float high;
  };
  static Shares both(float share) { return {share, share}; }

  Encoder fit(const GroupStats& range) const {
    return Codec(out_, top_).fit(group_, range, options_);
  }

  template <class SharesOf>
  void try_around(const GroupStats start, SharesOf shares_of) {
    GroupStats ranges[kGrids];
    bool is_valid[kGrids];
    for (int i = 0; i < kGrids; ++i) {
      const Shares shares = shares_of(i);
      ranges[i] = start;
      ranges[i].low = centre_ + (start.low - centre_) * shares.low;
      ranges[i].high = centre_ + (start.high - centre_) * shares.high;
      ranges[i].mean_magnitude *= shares.high;
      is_valid[i] = fit(ranges[i]).valid;
      take_stored_grid(i);
    }
    GridResiduals residuals;
    values_.measure(region_of(out_, top_, group_), grids_, residuals);
    for (int i = 0; i < kGrids; ++i) {
      if (!is_valid[i] || !(residuals[i].rr < least_error_)) continue;
      least_error_ = residuals[i].rr;
      best_ = ranges[i];
    }
  }

  void take_stored_grid(int i) {
    const Codec codec(out_, top_);
    const Params params = codec.params(group_);
    const auto last = uint8_t(grids_.levels != nullptr ? kLevelCount - 1 : grids_.top);
    if (grids_.levels != nullptr) {
      grids_.base[i] = 0;
      grids_.scale[i] = codec.decode(last, params) / element_of(out_.format, last);
    } else {
      grids_.base[i] = codec.decode(0, params);
      grids_.scale[i] = (codec.decode(last, params) - grids_.base[i]) / grids_.top;
    }
  }

  const WeightedValues& values_;
  const Matrix& out_;
  const QuantizeOptions& options_;
  const int64_t top_;
  const int64_t group_;
  Grids grids_;
  float centre_ = 0;
  GroupStats best_;
  float least_error_ = kInfinity;
};

}  // namespace

Encoder fit_by_weights(const WeightedValues& values, const Matrix& out,
                       const QuantizeOptions& options, int64_t top, int64_t group) {
  if (out.format.fit == Fit::kBlockSearch) return fit_by_block_search(values, out, top, group);
  return with_source_codec(out.format, [&]<class Codec>(CodecTag<Codec>) {
    return WeightedRanges<Codec>(values, out, options, top, group).run();
  });
}

}  // namespace lowbit
