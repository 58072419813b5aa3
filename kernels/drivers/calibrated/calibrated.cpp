// Rows are taken in *batches* of whole bands. First each group gets its parameters, and then the
// codes are chosen: each the nearest, or with a factor by error feedback, 32 rows side by side.
//
//   workspace   | parts of the peak | weights | a scratch for each item |
//   scratch     | errors, a square for each 32 ranks | the batch in f32 | its groups' grids |
#include "kernels/drivers/calibrated/calibrated.h"

#include "kernels/drivers/calibrated/weighted_fit.h"
#include "kernels/drivers/quantize.h"

namespace lowbit {
namespace {

// An item has a scratch of its own, so this bounds the workspace, and the threads that are of use.
constexpr int64_t kMostItems = 64;

// No column counts for less than this share of its group's weightiest.
constexpr float kLeastWeight = 0x1p-20F;

struct GroupGrid {
  Encoder encoder;
  Params params;
};

// Offsets and sizes in bytes.
struct Plan {
  int64_t batch_rows;
  int64_t batches;
  int64_t items;
  int64_t value_stride;
  int64_t values_at;  // this and the next are within a scratch
  int64_t grids_at;
  int64_t scratch_bytes;
  int64_t weights_at;
  int64_t scratches_at;

  explicit Plan(const Matrix& out) {
    const auto lines = [](int64_t bytes) { return round_up(bytes, kWorkspaceAlignment); };
    const int64_t band = max<int64_t>(band_rows(out), 1);
    batch_rows = ceil_div(kSide, band) * band;
    batches = band_count(out) == 0 ? 0 : ceil_div(out.rows, batch_rows);
    items = clamp<int64_t>(batches, 1, kMostItems);
    // An odd number of cache lines, or a column's values would all fall in one set.
    value_stride = lines(4 * out.cols) | kWorkspaceAlignment;
    values_at = ceil_div(out.cols, kSide) * int64_t{sizeof(Square)};
    grids_at = values_at + (batches > 0 ? min(batch_rows, out.rows) : 0) * value_stride;
    scratch_bytes = grids_at + lines(batch_rows / band * out.groups * int64_t{sizeof(GroupGrid)});
    weights_at = lines(kPeakParts * sizeof(float));
    scratches_at = weights_at + lines(4 * out.cols);
  }
};

void normalize_weights(const Dense& given, const Matrix& out, float* weights) {
  for (int64_t group = 0; group < out.groups; ++group) {
    const Region region = region_of(out, 0, group);
    float most = 0;
    for (int64_t col = region.left; col < region.right; ++col) most = max(given.get(0, col), most);
    double sum = 0;
    for (int64_t col = region.left; col < region.right; ++col) {
      sum += weights[col] = most > 0 ? max(given.get(0, col) / most, kLeastWeight) : 1;
    }
    const auto mean = float(sum / double(region.right - region.left));
    for (int64_t col = region.left; col < region.right; ++col) weights[col] /= mean;
  }
}

class Batch {
 public:
  Batch(const CalibratedLoops& loops, const QuantizeProblem& p, const Plan& plan, uint8_t* scratch,
        int64_t top)
      : loops_(loops),
        p_(p),
        top_(top),
        bottom_(min(top + plan.batch_rows, p.out.rows)),
        errors_(reinterpret_cast<Square*>(scratch)),
        values_{scratch + plan.values_at, DType::kF32, bottom_ - top, p.x.cols, plan.value_stride},
        grids_(reinterpret_cast<GroupGrid*>(scratch + plan.grids_at)) {}

  // Gives the first row of a band that the format cannot hold, or kNoFault.
  template <ScalarCodec Codec>
  int64_t quantize(const float* weights, uint8_t* factor) const {
    for (int64_t row = top_; row < bottom_; ++row) {
      for (int64_t col = 0; col < p_.x.cols; ++col)
        values_.set(row - top_, col, p_.x.get(row, col));
      std::memset(p_.out.data.row(row), 0, p_.out.data.row_bytes);
      Codec(p_.out, row).clear_padding();
    }
    const WeightedValues values = {{p_.x}, values_, top_, weights, loops_.add_residuals};
    for (int64_t row = top_; row < bottom_; row += band_rows(p_.out)) {
      for (int64_t group = 0; group < p_.out.groups; ++group) {
        const Encoder encoder = fit_by_weights(values, p_.out, p_.options, row, group);
        if (!encoder.valid) return row;
        grid_of(row, group) = {encoder, Codec(p_.out, row).params(group)};
        if (factor == nullptr) encode_group<Codec>(p_.x, p_.out, encoder, row, group);
      }
    }
    for (int64_t row = top_; factor != nullptr && row < bottom_; row += kSide) {
      feed_back<Codec>(Factor(factor, p_.out.cols), row, min(kSide, bottom_ - row));
    }
    return kNoFault;
  }

 private:
  GroupGrid& grid_of(int64_t row, int64_t group) const {
    const int64_t band = band_rows(p_.out) == 1 ? row - top_ : (row - top_) / band_rows(p_.out);
    return grids_[band * p_.out.groups + group];
  }

  // errors_[n].at[r][i] is what row `first + i` is off by at rank 32 n + r. See factor.h.
  template <ScalarCodec Codec>
  void feed_back(const Factor& factor, int64_t first, int64_t rows) const {
    for (int64_t across = factor.squares_a_side() - 1; across >= 0; --across) {
      alignas(64) Square owed = {};
      for (int64_t down = factor.squares_a_side() - 1; down > across; --down) {
        loops_.add_product(factor.square(down, across), errors_[down], owed);
      }
      const Square& corner = factor.square(across, across);
      Square& errors = errors_[across];
      errors = {};
      for (int64_t r = min(kSide, factor.cols() - kSide * across) - 1; r >= 0; --r) {
        const int64_t col = factor.column(kSide * across + r);
        float own[kSide] = {};
        for (int64_t i = 0; i < rows; ++i) own[i] = round<Codec>(first + i, col, owed.at[r][i]);
        for (int64_t i = 0; i < kSide; ++i) errors.at[r][i] = own[i];
        for (int64_t lower = 0; lower < r; ++lower) {
          const float share = corner.at[r][lower];
          for (int64_t i = 0; i < kSide; ++i) owed.at[lower][i] += share * own[i];
        }
      }
    }
  }

  // Stores the code for a value plus what it owes, and gives how far that is from the value. What
  // is not finite is not passed on, so one NaN in FP8 stays one.
  template <ScalarCodec Codec>
  LOWBIT_INLINE float round(int64_t row, int64_t col, float owed) const {
    const Codec codec(p_.out, row);
    const GroupGrid& grid = grid_of(row, group_at(p_.out, col));
    const auto value = load<float>(values_.row(row - top_) + 4 * col);
    const uint8_t code = codec.encode(is_finite(value + owed) ? value + owed : value, grid.encoder);
    codec.set_code(col, code);
    const float error = value - codec.decode(code, grid.params);
    return is_finite(error) ? error : 0;
  }

  const CalibratedLoops& loops_;
  const QuantizeProblem& p_;
  const int64_t top_;
  const int64_t bottom_;
  Square* const errors_;
  const Dense values_;
  GroupGrid* const grids_;
};

}  // namespace

Schedule schedule_calibrated(const CalibratedLoops& loops, const CalibratedProblem& p) {
  const Plan plan(p.plain.out);
  const double values = element_count(p.plain.x);
  const double products = values * double(p.plain.x.cols) / 2 / double(kSide * kSide * kSide);
  const double feedback = p.has_factor ? products * loops.nanoseconds_per_product : 0;
  const bool needs_peak = needs_tensor_peak(p.plain.out, p.plain.options);
  return {.run = {plan.items, values * loops.nanoseconds_per_value + feedback},
          .prepare = {kPeakParts, needs_peak ? values : 0},
          .workspace_bytes = plan.scratches_at + plan.items * plan.scratch_bytes};
}

int64_t prepare_calibrated(const CalibratedProblem& p, uint8_t* workspace, int64_t begin,
                           int64_t end) {
  const auto& [x, out, options] = p.plain;
  if (begin == 0) {
    const Dense given = p.has_factor ? Factor(p.factor, out.cols).pivots() : p.importance;
    normalize_weights(given, out, reinterpret_cast<float*>(workspace + Plan(out).weights_at));
  }
  if (!needs_tensor_peak(out, options)) return kNoFault;
  const ScalarValues values = {x};
  return find_peaks(out, workspace, begin, end, [&](int64_t row) {
    return values.stats({row, row + 1, 0, values.x.cols}).peak();
  });
}

int64_t run_calibrated(const CalibratedLoops& loops, const CalibratedProblem& given,
                       const uint8_t* workspace, int64_t begin, int64_t end) {
  QuantizeProblem p = given.plain;
  p.options = settled_options(p.out, p.options, workspace, begin == 0);
  // Another thread may not have stored the tensor's scale yet, so this one reads its own copy.
  uint8_t tensor_scale[sizeof(float)];
  if (p.out.outer.rows > 0) p.out.outer.data = tensor_scale;
  if (p.out.format.group == kGroupIsTensor) p.out.scales = {tensor_scale, 0, 1, sizeof(float)};
  store_tensor_scale(p.out, p.options);

  const Plan plan(p.out);
  const auto* weights = reinterpret_cast<const float*>(workspace + plan.weights_at);
  auto* scratch = const_cast<uint8_t*>(workspace) + plan.scratches_at + begin * plan.scratch_bytes;
  const int64_t last = part_start(plan.batches, plan.items, end);
  for (int64_t index = part_start(plan.batches, plan.items, begin); index < last; ++index) {
    const Batch batch(loops, p, plan, scratch, index * plan.batch_rows);
    const int64_t fault = with_source_codec(p.out.format, [&]<class Codec>(CodecTag<Codec>) {
      return batch.quantize<Codec>(weights, given.has_factor ? given.factor : nullptr);
    });
    if (fault != kNoFault) return fault;
  }
  return kNoFault;
}

}  // namespace lowbit
