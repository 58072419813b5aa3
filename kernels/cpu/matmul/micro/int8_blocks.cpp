// int8 activations in blocks of 128 or 256 columns, whose sums stay integers for the whole block.
// blocks/ has the microkernels. As in int8_tiles.cpp, a lane has a weight row, and i8_blocks reads
// tiles where they lie while i8_blocks_staged unpacks them.
#include "kernels/cpu/matmul/micro/blocks/folded_sub_scales.h"
#include "kernels/cpu/matmul/micro/blocks/wide_groups.h"
#include "kernels/formats/known_formats.h"
#include "kernels/interface/cpu_records.h"

namespace lowbit::LOWBIT_DOT {
namespace {

struct BlockFamily {
  static constexpr double kRelativeCost = costs::kI8BlocksFactor;
  static constexpr double kArrangingCost = 0;

  template <class Reader, class Policy>
  static constexpr bool kReadsTiles = true;

  template <class Visit>
  LOWBIT_INLINE static void with_policy(const Format& format, Visit visit) {
    if (has_sub_scales(format)) {
      return with_block_format<void>(format, [&]<class Known>(Known /*tag*/) {
        constexpr Format kFormat = Known::kFormat;
        if constexpr (has_sub_scales(kFormat)) {
          using Reader = TileReader<kFormat.bits, kFormat.elements>;
          if constexpr (kFoldsSubScales && can_fold<Known::kFormat>()) {
            visit(Reader{}, FoldedPolicy<kFormat.zero_code, kFormat.offsets>{});
          } else {
            visit(Reader{}, SubScalePolicy<Reader::kOperandBits, kFormat.group, kFormat.offsets>{});
          }
        }
      });
    }
    assert(has_wide_groups(format));
    with_bits(format.bits, [&]<int Bits>(BitsTag<Bits>) {
      if constexpr (Bits == 2 || Bits == 4 || Bits == 8)
        visit(TileReader<Bits>{}, WideGroupPolicy<max(Bits, 4)>{});
    });
  }
};

using Kernels = Int8Kernels<BlockFamily>;

const char* why_not_staged(const MatmulProblem& p) { return why_not_int8_blocks(p); }

const char* why_not_tiles(const MatmulProblem& p) {
  return is_tiled(p.weights) ? why_not_staged(p) : kNotPrepacked;
}

}  // namespace

constinit const Kernel<MatmulProblem> kMatmulI8Blocks = {
    .name = "matmul.i8_blocks." LOWBIT_DOT_NAME,
    .needs = kDotMask,
    .why_not = why_not_tiles,
    .schedule = Kernels::schedule_tiles,
    .prepare = Kernels::prepare,
    .run = Kernels::run_tiles,
    .order = SumOrder::kInt8Blocks,
    .round_row = round_row};

constinit const Kernel<MatmulProblem> kMatmulI8BlocksStaged = {
    .name = "matmul.i8_blocks_staged." LOWBIT_DOT_NAME,
    .needs = kDotMask,
    .why_not = why_not_staged,
    .schedule = Kernels::schedule_staged,
    .prepare = Kernels::prepare,
    .run = Kernels::run_staged,
    .order = SumOrder::kInt8Blocks,
    .round_row = round_row};

}  // namespace lowbit::LOWBIT_DOT
