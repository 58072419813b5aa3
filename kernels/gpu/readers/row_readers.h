// The readers of formats whose codes follow each other along a row, with their parameters at a
// fixed stride; and of slabs. Each is a way to fetch codes, joined to a way to fetch parameters.
#pragma once

#include "kernels/gpu/readers/source.h"
#include "kernels/gpu/readers/steps.h"

namespace lowbit::gpu {

// Where a step lies in any row, and so what is worked out once for all of them.
template <bool InSlabs>
class StepPlace {
 public:
  LOWBIT_DEVICE StepPlace(const StepSource& source, int step)
      : source_(source), step_(step), group_(InSlabs ? 0 : source.group_of(step)) {}

  LOWBIT_DEVICE int step() const { return step_; }
  LOWBIT_DEVICE int group() const { return group_; }

  LOWBIT_DEVICE const uint8_t* codes(int64_t row, int more = 0) const {
    if (InSlabs) return in_panel(row, source_.slabs.codes_at(step_), kPacketBytes);
    return source_.codes.row(row, times(step_, source_.codes.stride) + more);
  }
  LOWBIT_DEVICE const uint8_t* scale(int64_t row) const {
    if (InSlabs) return in_panel(row, source_.slabs.scale_at(step_), source_.scale_size);
    return source_.scales.row(row, times(group_, source_.scales.stride));
  }
  LOWBIT_DEVICE const uint8_t* offset(int64_t row) const {
    if (InSlabs) return in_panel(row, source_.slabs.zero_at(step_), 1);
    return source_.offsets.row(row, times(group_, source_.offsets.stride));
  }

 private:
  LOWBIT_DEVICE static int64_t times(int count, uint32_t stride) {
    return int64_t(uint64_t{uint32_t(count)} * stride);
  }
  LOWBIT_DEVICE const uint8_t* in_panel(int64_t row, int at, int size) const {
    return source_.codes.row(uint32_t(row) / kPanelRows, at + int(row & (kPanelRows - 1)) * size);
  }

  const StepSource& source_;
  int step_;
  int group_;
};

// Fetches codes that are stored as `StepCodes` holds them.
template <class StepCodes>
struct StoredCodes {
  using Type = StepCodes;
  static constexpr bool kInSlabs = StepCodes::kOrder == Order::kSlab;
  static constexpr int kRowsInFlight = 4;

  static bool suits(const Matrix& matrix) {
    constexpr CodeOrder kOrders[] = {CodeOrder::kStream, CodeOrder::kSwappedPairs,
                                     CodeOrder::kHalves};
    const Format& format = matrix.format;
    if (format.bits != StepCodes::kWidth || is_in_slabs(matrix) != kInSlabs) return false;
    if (has_sign_bits(format) != std::is_same_v<StepCodes, SignCodes>) return false;
    if constexpr (kInSlabs)
      return true;
    else
      return format.code_order == kOrders[int(StepCodes::kOrder)];
  }

  using Fetched = Window<StepCodes::kWidth>;

  LOWBIT_DEVICE static int bytes_of(const StepSource& source, int step) {
    return step == source.last_step ? source.last_step_bytes : 4 * StepCodes::kWidth;
  }

  // `gap` is how many bytes of parameters lie among the codes before this step.
  template <Extent Kind>
  LOWBIT_DEVICE static Fetched fetch(const StepSource& source, const StepPlace<kInSlabs>& place,
                                     int64_t row, int gap = 0) {
    Fetched window;
    if constexpr (kInSlabs)
      window.template fetch_aligned<kPacketBytes>(place.codes(row), kSlabPacketStride);
    else
      window.template fetch<Kind>(place.codes(row, gap), bytes_of(source, place.step()));
    return window;
  }

  template <int Rows, class Step>
  LOWBIT_DEVICE static void take(const StepSource& /*source*/, int /*step*/,
                                 const Fetched (&fetched)[Rows], Step (&steps)[Rows]) {
    LOWBIT_UNROLL
    for (int i = 0; i < Rows * StepCodes::kWidth; ++i) {
      const int row = i / StepCodes::kWidth;
      steps[row].codes.words[i % StepCodes::kWidth] = fetched[row].word(i % StepCodes::kWidth);
    }
  }
};

// A reader of rows that are not in GGUF's blocks. It asks once how the step is aligned, and then
// Derived::read_as<Kind>() has no branch among its loads. `Usual` is the extent of the rows that
// are not fully aligned, as the format is usually stored; with kAligned there is no such case.
template <class Derived, class Fetcher, Extent Usual = Extent::kAligned>
struct RowReader {
  using Place = StepPlace<Fetcher::kInSlabs>;
  using Fetched = typename Fetcher::Fetched;
  static constexpr int kRowsInFlight = Fetcher::kRowsInFlight;

  static bool has_its_codes(const Matrix& matrix, bool in_half_steps = false) {
    const Format& format = matrix.format;
    const bool groups_suit = in_half_steps ? has_half_steps(format) : has_whole_steps(matrix);
    return Fetcher::suits(matrix) && groups_suit && !format.groups_run_down &&
           (Fetcher::kInSlabs || !has_blocks(format));
  }

  template <int Rows, class Step>
  LOWBIT_DEVICE static void read(const StepSource& source, int step, const int64_t (&rows)[Rows],
                                 Step (&steps)[Rows]) {
    const Place place(source, step);
    if constexpr (Fetcher::kInSlabs) {
      Derived::template read_as<Extent::kAligned>(source, place, rows, steps);
    } else {
      const bool is_whole =
          Fetcher::bytes_of(source, step) == int{sizeof(uint32_t)} * Fetched::kWords;
      if (is_whole && source.alignment >= Fetched::kWidestLoad) {
        Derived::template read_as<Extent::kAligned>(source, place, rows, steps);
      } else if (Usual != Extent::kAligned && is_whole &&
                 (Usual == Extent::kWhole || source.alignment >= 4)) {
        Derived::template read_as<Usual>(source, place, rows, steps);
      } else {
        Derived::template read_as<Extent::kPartial>(source, place, rows, steps);
      }
    }
  }
};

// Whether parameters are aligned to their own size, as StepSource::alignment has it.
template <Extent Kind>
constexpr bool kHasAlignedParams = Kind == Extent::kAligned || Kind == Extent::kWords;

// Integers under a float scale, with a zero point that is a whole number.
template <class Fetcher>
struct ZeroPointReader : RowReader<ZeroPointReader<Fetcher>, Fetcher> {
  using Step = ZeroPointStep<typename Fetcher::Type>;

  static bool suits(const Matrix& matrix) {
    const Format& format = matrix.format;
    return ZeroPointReader::has_its_codes(matrix) &&
           kind_of(format.elements) == ElementKind::kInteger && format.scales == Scales::kFloat &&
           !has_bias(format) && format.offsets != Offsets::kFloatZero;
  }

  template <Extent Kind, int Rows>
  LOWBIT_DEVICE static void read_as(const StepSource& source,
                                    const StepPlace<Fetcher::kInSlabs>& place,
                                    const int64_t (&rows)[Rows], Step (&steps)[Rows]) {
    typename Fetcher::Fetched codes[Rows];
    Window<1> scales[Rows];
    LOWBIT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      codes[i] = Fetcher::template fetch<Kind>(source, place, rows[i]);
      scales[i] = fetch_bytes<kHasAlignedParams<Kind>>(place.scale(rows[i]), source.scale_size);
      steps[i].zero = source.zero_base;
    }
    if (source.offsets.first != nullptr) {
      LOWBIT_UNROLL
      for (int i = 0; i < Rows; ++i) {
        const uint32_t byte = fetch_bytes<true>(place.offset(rows[i]), 1).word(0) & 0xFF;
        steps[i].zero += int(byte ^ source.zero_flip);
      }
    }
    Fetcher::take(source, place.step(), codes, steps);
    LOWBIT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      steps[i].scales[0] = float_in_word(source.coding.dtype, scales[i].word(0));
      if constexpr (Step::CodeType::kBits == 8 && !Fetcher::kInSlabs) {
        LOWBIT_UNROLL
        for (uint32_t& word : steps[i].codes.words)
          word ^= source.matrix.format.flipped_bits * kEachByte;
      }
    }
  }
};

// FBGEMM's rows, whose scale and bias lie together, and leave the codes aligned only to a word.
template <int Bits, DType Type>
struct FusedReader : RowReader<FusedReader<Bits, Type>, StoredCodes<Codes<Bits>>, Extent::kWords> {
  using Step = BiasedStep<Codes<Bits>, 1, Type == DType::kF16>;
  using Fetcher = StoredCodes<Codes<Bits>>;

  static bool suits(const Matrix& matrix) {
    const Format& format = matrix.format;
    return FusedReader::has_its_codes(matrix) && format.param_place == ParamPlace::kInRow &&
           format.scale_dtype == Type;
  }

  template <Extent Kind, int Rows>
  LOWBIT_DEVICE static void read_as(const StepSource& source, const StepPlace<false>& place,
                                    const int64_t (&rows)[Rows], Step (&steps)[Rows]) {
    constexpr Extent kPairExtent = kHasAlignedParams<Kind> ? Extent::kWords : Extent::kWhole;
    typename Fetcher::Fetched codes[Rows];
    Window<Type == DType::kF16 ? 1 : 2> pairs[Rows];
    LOWBIT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      codes[i] = Fetcher::template fetch<Kind>(source, place, rows[i]);
      pairs[i].template fetch<kPairExtent>(source.scales.row(rows[i], 0));
    }
    Fetcher::take(source, place.step(), codes, steps);
    LOWBIT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      if constexpr (Type == DType::kF16) {
        steps[i].set(0, f16_in_pair(pairs[i].word(0), 0), f16_in_pair(pairs[i].word(0), 1));
      } else {
        steps[i].set(0, float_of(pairs[i].word(0)), float_of(pairs[i].word(1)));
      }
    }
  }
};

template <class StepCodes, DType Type>
struct QuotientReader : RowReader<QuotientReader<StepCodes, Type>, StoredCodes<StepCodes>> {
  using Step = QuotientStep<StepCodes, Type>;
  using Fetcher = StoredCodes<StepCodes>;

  static bool suits(const Matrix& matrix) {
    const Format& format = matrix.format;
    return QuotientReader::has_its_codes(matrix) && format.scales == Scales::kReciprocal &&
           format.scale_dtype == Type;
  }

  template <Extent Kind, int Rows>
  LOWBIT_DEVICE static void read_as(const StepSource& source, const StepPlace<false>& place,
                                    const int64_t (&rows)[Rows], Step (&steps)[Rows]) {
    typename Fetcher::Fetched codes[Rows];
    Window<1> scales[Rows];
    Window<1> minimums[Rows];
    LOWBIT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      codes[i] = Fetcher::template fetch<Kind>(source, place, rows[i]);
      scales[i] = fetch_bytes<kHasAlignedParams<Kind>>(place.scale(rows[i]), 2);
      minimums[i] = fetch_bytes<kHasAlignedParams<Kind>>(place.offset(rows[i]), 2);
    }
    Fetcher::take(source, place.step(), codes, steps);
    LOWBIT_UNROLL
    for (int i = 0; i < Rows; ++i) steps[i].set(scales[i].word(0), minimums[i].word(0));
  }
};

// The scale of an exponent in a word's low byte.
LOWBIT_DEVICE float scale_of_exponent(const ParamCoding& coding, uint32_t word) {
  const auto byte = uint8_t(word);
  return exponent_scale<OneLane>(&byte, coding.factor, coding.top_exponent);
}

// Elements that are floats or levels, under a scale alone: an f32 or an exponent, or with two
// groups in a step, NVFP4's.
template <class StepType, Extent Usual = Extent::kAligned>
struct ScaleReader
    : RowReader<ScaleReader<StepType, Usual>, StoredCodes<typename StepType::CodeType>, Usual> {
  using Step = StepType;
  using Fetcher = StoredCodes<typename Step::CodeType>;
  using Place = StepPlace<Fetcher::kInSlabs>;
  static constexpr bool kInHalfSteps = Step::kGroups == 2;

  static bool suits(const Matrix& matrix) {
    const Format& format = matrix.format;
    if (!ScaleReader::has_its_codes(matrix, kInHalfSteps)) return false;
    if ((format.scales == Scales::kE4m3) != kInHalfSteps) return false;
    return format.elements == Step::kElements;
  }

  template <Extent Kind, int Rows>
  LOWBIT_DEVICE static void read_as(const StepSource& source, const Place& place,
                                    const int64_t (&rows)[Rows], Step (&steps)[Rows]) {
    const bool is_short = Kind == Extent::kPartial &&
                          Fetcher::bytes_of(source, place.step()) < 4 * Step::CodeType::kWidth;
    const int gap = source.matrix.format.param_place == ParamPlace::kAfterGroup ? place.group() : 0;
    const uint8_t* scale_places[Rows];
    find_scales(source, place, rows, scale_places);
    typename Fetcher::Fetched codes[Rows];
    Window<1> scales[Rows];
    LOWBIT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      codes[i] = Fetcher::template fetch<Kind>(source, place, rows[i], gap);
      scales[i] = fetch_bytes<kHasAlignedParams<Kind>>(
          scale_places[i], kInHalfSteps && !is_short ? 2 : source.scale_size);
    }
    Fetcher::take(source, place.step(), codes, steps);
    LOWBIT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const uint32_t word = scales[i].word(0);
      if constexpr (kInHalfSteps) {
        const Plane& outer = source.matrix.outer;
        const float whole = outer.rows > 0 ? float_of(fetch_bytes(outer.data, 4).word(0)) : 1;
        const uint32_t pair = widen_fp8_pair<Elements::kE4m3>(is_short ? word & 0xFF : word, 0);
        for (int half = 0; half < 2; ++half)
          steps[i].scales[half] = whole * f16_in_pair(pair, half);
      } else {
        steps[i].scales[0] =
            source.scale_size == 1 ? scale_of_exponent(source.coding, word) : float_of(word);
      }
    }
    if (!Step::kHasLevels && is_short) clear_past_end(source, steps);
  }

 private:
  template <int Rows>
  LOWBIT_DEVICE static void find_scales(const StepSource& source, const Place& place,
                                        const int64_t (&rows)[Rows], const uint8_t* (&from)[Rows]) {
    const Format& format = source.matrix.format;
    const int group = kInHalfSteps ? 2 * place.step() : place.group();
    if (!Fetcher::kInSlabs && format.swizzled) {
      LOWBIT_UNROLL
      for (int i = 0; i < Rows; ++i) {
        from[i] = source.scales.row(uint32_t(rows[i]) / kSwizzledRows,
                                    swizzled_place(uint32_t(rows[i]), uint32_t(group)));
      }
    } else {
      static_assert(kSquareSide == 1 << 7);
      const int band_shift = !Step::kHasLevels && format.group == kGroupIsSquare ? 7 : 0;
      LOWBIT_UNROLL
      for (int i = 0; i < Rows; ++i) {
        from[i] = kInHalfSteps ? source.scales.row(rows[i], group)
                               : place.scale(uint32_t(rows[i]) >> band_shift);
      }
    }
  }

  // A stray byte could be an FP8 NaN, which a zero of x would not cancel.
  template <int Rows>
  LOWBIT_DEVICE static void clear_past_end(const StepSource& source, Step (&steps)[Rows]) {
    LOWBIT_UNROLL
    for (int i = 0; i < Step::CodeType::kWidth; ++i) {
      const uint32_t kept = first_bytes(~0U, source.last_step_bytes - 4 * i);
      LOWBIT_UNROLL
      for (Step& step : steps) step.codes.words[i] &= kept;
    }
  }
};

}  // namespace lowbit::gpu
