#include "kernels/cpu/matmul/pack/panel_params.h"

#include "kernels/cpu/matmul/pack/affine_vectors.h"
#include "kernels/cpu/matmul/pack/block_panels.h"

namespace lowbit::LOWBIT_ISA {

namespace {

// One kind of parameter of a panel, for `count` groups from `first` on. `to` is that of the first
// group and row in the first header.
template <class Param>
void gather_kind(const ParamRow& of_top, int64_t last_lane, int64_t first, int64_t count,
                 int64_t in_block, uint8_t* to, int64_t stride) {
  const uint8_t* rows[kPanelRows];
  for (int64_t lane = 0; lane < kPanelRows; ++lane)
    rows[lane] = of_top.rows_on(min(lane, last_lane)).first;
  const ParamRow from = of_top;
  for (int64_t done = 0; done < count; done += in_block, to += stride) {
    for (int64_t j = 0; j < in_block; ++j) {
      // A row may end in the middle of a step. The half that is left over repeats the one before.
      const int64_t at = from.offset_of(first + min(done + j, count - 1));
      LOWBIT_UNROLL
      for (int64_t lane = 0; lane < kPanelRows; ++lane)
        store(to + (j * kPanelRows + lane) * sizeof(Param), load<Param>(rows[lane] + at));
    }
  }
}

}  // namespace

void gather_headers(const Matrix& matrix, const PanelLayout& layout, int64_t panel,
                    int64_t first_group, int64_t blocks, uint8_t* headers, int64_t stride) {
  assert(!is_tiled(matrix) && first_group % layout.groups() == 0);
  const int64_t top = panel * kPanelRows;
  const int64_t last_lane = matrix.rows - 1 - top;
  if (has_sub_scales(matrix.format)) {
    return transpose_headers(matrix, panel, layout.block_of(first_group), blocks, headers, stride);
  }
  const int64_t count = min(blocks * layout.groups(), matrix.groups - first_group);
  const auto gather = [&](const ParamRow& of_top, int64_t at) {
    if (of_top.size == 0) return;
    const auto sized = of_top.size == 1   ? gather_kind<uint8_t>
                       : of_top.size == 2 ? gather_kind<uint16_t>
                                          : gather_kind<uint32_t>;
    sized(of_top, last_lane, first_group, count, layout.groups(), headers + at, stride);
  };
  const ParamRows from = panel_params(matrix, top);
  gather(from.scales, layout.scales_at);
  gather(from.offsets, layout.offsets_at);
}

SliceParams::SliceParams(const Matrix& matrix, const PanelLayout& layout, int64_t panel,
                         const SliceShape& shape) {
  if (is_tiled(matrix)) {
    raw_ = tiled_params(matrix, layout, panel, shape);
    return;
  }
  assert(shape.blocks * layout.header_bytes <= int64_t{sizeof gathered_});
  gather_headers(matrix, layout, panel, shape.first_group, shape.blocks, gathered_,
                 layout.header_bytes);
  raw_ = params_in_headers(matrix, layout, shape, gathered_, layout.header_bytes);
}

template <class Known>
LOWBIT_FLATTEN void Centring::convert_as(const Centring& self, const RawParams& raw, float* scales,
                                         float* offsets) {
  const F32 middle = splat(self.middle_element_);
  for_each_affine<Known>(self.coding_, raw, [=](int64_t i, const Affine<F32>& affine) {
    // In the other order, GCC cannot load and widen an offset in one instruction.
    if constexpr (Known::kOffsets != Offsets::kNone) {
      store(offsets + i, fma(middle - affine.zero, affine.scale, affine.bias));
    }
    store(scales + i, affine.scale);
  });
}

Centring::Centring(const Format& format)
    : coding_(param_coding(format)),
      middle_element_(float(middle_operand(format) - operand_range(format).zero)) {
  with_known_coding(format, [&]<class Known>(Known /*tag*/) { convert_ = convert_as<Known>; });
}

}  // namespace lowbit::LOWBIT_ISA
