// From a format's traits to the same traits as compile-time constants, for the CPU's inner loops.
// Each function instantiates its visitor only for the formats that are built.
#pragma once

#include "kernels/formats/affine.h"
#include "kernels/formats/built.h"

namespace lowbit {

// The FormatSource (see codecs/gguf.h) of a scheme that has no keys.
template <int Row>
struct KnownFormat {
  static constexpr Format kFormat = kSchemes[Row].defaults;

  LOWBIT_HOST_INLINE explicit KnownFormat([[maybe_unused]] const Format& format) {
    assert(format.scheme == kFormat.scheme);
  }
  LOWBIT_HOST_INLINE static constexpr const Format& format() { return kFormat; }
};

// Gives visit(KnownFormat<...>) for a format in blocks.
template <class Result, int Row = 0, class Visit>
LOWBIT_HOST_INLINE Result with_block_format(const Format& format, Visit visit) {
  if constexpr (Row == kSchemeCount) {
    LOWBIT_UNREACHABLE();
  } else {
    constexpr const SchemeRow& kRow = kSchemes[Row];
    if constexpr (has_blocks(kRow.defaults) && is_built(kRow, kRow.defaults.bits)) {
      if (format.scheme == KnownFormat<Row>::kFormat.scheme) return visit(KnownFormat<Row>(format));
    }
    return with_block_format<Result, Row + 1>(format, visit);
  }
}

template <Scales ScaleKind, Offsets OffsetKind, DType Type>
struct KnownCoding {
  static constexpr Scales kScales = ScaleKind;
  static constexpr Offsets kOffsets = OffsetKind;

  // The same coding, in a form whose kinds the compiler can see.
  LOWBIT_HOST_INLINE static ParamCoding fixed(ParamCoding coding) {
    coding.scales = ScaleKind;
    coding.offsets = OffsetKind;
    coding.dtype = Type;
    return coding;
  }
};

template <Scales ScaleKind, Offsets OffsetKind, class Visit>
LOWBIT_HOST_INLINE void with_known_dtype(const Format& format, Visit visit) {
  constexpr bool kIsUsed = any_built([](const Format& row) {
    const bool may_lack_zeros = ScaleKind == Scales::kFloat && OffsetKind == Offsets::kNone;
    return row.scales == ScaleKind && (row.offsets == OffsetKind || may_lack_zeros);
  });
  if constexpr (!kIsUsed) {
    LOWBIT_UNREACHABLE();
  } else if constexpr (ScaleKind == Scales::kFloat || ScaleKind == Scales::kReciprocal) {
    with_float_type(format.scale_dtype, [&]<DType Type>(DTypeTag<Type>) {
      visit(KnownCoding<ScaleKind, OffsetKind, Type>{});
    });
  } else {
    visit(KnownCoding<ScaleKind, OffsetKind, DType::kNone>{});
  }
}

template <Scales ScaleKind, class Visit>
LOWBIT_HOST_INLINE void with_known_offsets(const Format& format, Visit visit) {
  switch (format.offsets) {
    case Offsets::kNone: return with_known_dtype<ScaleKind, Offsets::kNone>(format, visit);
    case Offsets::kCodeZero: return with_known_dtype<ScaleKind, Offsets::kCodeZero>(format, visit);
    case Offsets::kSignedZero:
      return with_known_dtype<ScaleKind, Offsets::kSignedZero>(format, visit);
    case Offsets::kFloatZero:
      return with_known_dtype<ScaleKind, Offsets::kFloatZero>(format, visit);
    case Offsets::kBias: return with_known_dtype<ScaleKind, Offsets::kBias>(format, visit);
    case Offsets::kSubMinimum:
      return with_known_dtype<ScaleKind, Offsets::kSubMinimum>(format, visit);
    case Offsets::kNibbleMinimum:
      return with_known_dtype<ScaleKind, Offsets::kNibbleMinimum>(format, visit);
  }
}

// Calls visit(KnownCoding<...>).
template <class Visit>
LOWBIT_HOST_INLINE void with_known_coding(const Format& format, Visit visit) {
  switch (format.scales) {
    case Scales::kFloat: return with_known_offsets<Scales::kFloat>(format, visit);
    case Scales::kReciprocal: return with_known_offsets<Scales::kReciprocal>(format, visit);
    case Scales::kExponent: return with_known_offsets<Scales::kExponent>(format, visit);
    case Scales::kE4m3: return with_known_offsets<Scales::kE4m3>(format, visit);
    case Scales::kSubScale: return with_known_offsets<Scales::kSubScale>(format, visit);
  }
}

}  // namespace lowbit
