#include "kernels/gpu/readers/source.h"

#include <bit>

#include "kernels/formats/code_places.h"
#include "kernels/gpu/readers/readers.h"

namespace lowbit::gpu {
namespace {

// All but AnyReader keep a row's number, and its stride, in 32 bits.
bool is_small_enough(const Matrix& matrix) {
  const int64_t sizes =
      matrix.rows | matrix.cols | matrix.data.stride | matrix.scales.stride | matrix.zeros.stride;
  return sizes >> 32 == 0;
}

template <size_t... Index>
int first_reader_for(const Matrix& matrix, std::index_sequence<Index...> /*all*/) {
  const bool suits[] = {ReaderAt<Index>::suits(matrix)...};
  int index = 0;
  while (!suits[index]) ++index;
  return index;
}

RowPart part_of(const ParamRow& params, const Matrix& matrix, const Plane& plane) {
  if (params.size == 0) return {};
  const int64_t row_stride = matrix.format.group == kGroupIsTensor ? 0
                             : matrix.format.swizzled              ? plane.stride
                                                                   : params.row_stride;
  return {params.first, uint32_t(row_stride), uint32_t(params.stride)};
}

void find_parts(StepSource& source) {
  const Matrix& matrix = source.matrix;
  const Format& format = matrix.format;
  const auto row_stride = uint32_t(matrix.data.stride);
  if (is_in_slabs(matrix)) {
    source.slabs = SlabLayout(matrix);
    source.codes = source.scales = {matrix.data.data, row_stride, 0};
    if (source.slabs.zero_size > 0) source.offsets = source.codes;
  } else if (has_blocks(format)) {
    source.codes = {matrix.data.data, row_stride, 0};
  } else {
    source.codes = {codes_at(matrix, 0, 0), row_stride, uint32_t(4 * format.bits)};
    const ParamRows params = param_rows(matrix, 0);
    source.scales = part_of(params.scales, matrix, matrix.scales);
    source.offsets = part_of(params.offsets, matrix, matrix.zeros);
  }
}

int alignment_of(const RowPart& part) {
  return 1 << std::countr_zero(reinterpret_cast<uintptr_t>(part.first) | part.row_stride |
                               kPacketBytes);
}

int alignment_of(const StepSource& source) {
  const Format& format = source.matrix.format;
  // These two are read in pairs: a scale with its bias, and the scales of two half steps.
  const int64_t scale_bytes = format.param_place == ParamPlace::kInRow ? 4
                              : has_half_steps(format)                 ? 2
                                                                       : scale_size(format);
  const bool params_suit = alignment_of(source.scales) >= scale_bytes &&
                           alignment_of(source.offsets) >= offset_size(format);
  return params_suit && format.param_place != ParamPlace::kAfterGroup ? alignment_of(source.codes)
                                                                      : 1;
}

}  // namespace

StepSource source_of(const Matrix& matrix) {
  StepSource source = {};
  source.matrix = matrix;
  source.reader = kAnyReader;
  if (!is_small_enough(matrix) || matrix.rows == 0 || matrix.cols == 0) return source;
  source.reader = first_reader_for(matrix, std::make_index_sequence<kReaderCount>());
  find_parts(source);
  source.alignment = alignment_of(source);

  const Format& format = matrix.format;
  source.last_step = int(steps_in(matrix.cols) - 1);
  source.last_step_bytes =
      int(stream_bytes(matrix.cols - int64_t{source.last_step} * kCols, format.bits));
  source.group_steps = int(steps_in(matrix.group_cols));
  const auto group_steps = unsigned(source.group_steps);
  source.log2_group_steps = matrix.groups == 1                 ? 31
                            : std::has_single_bit(group_steps) ? std::countr_zero(group_steps)
                                                               : -1;
  source.scale_size = int(scale_size(format));
  source.coding = param_coding(format);
  const bool zeros_are_signed = format.offsets == Offsets::kSignedZero;
  source.zero_flip = zeros_are_signed ? 0x80 : 0;
  source.zero_base = format.offsets == Offsets::kCodeZero ? 0
                     : zeros_are_signed                   ? format.zero_code - 0x80
                                                          : format.zero_code;
  return source;
}

}  // namespace lowbit::gpu
