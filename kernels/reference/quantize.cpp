#include "kernels/codec/quantize_group.h"
#include "kernels/reference/kernels.h"
#include "kernels/reference/values.h"
#include "kernels/update.h"

namespace lowbit::reference {
namespace {

template <class Codec>
bool quantize_band(const QuantizeProblem& p, int64_t top) {
  const Matrix& out = p.out;
  const int64_t bottom = top + out.group_rows;
  for (int64_t row = top; row < bottom; ++row) {
    std::memset(out.data.row(row), 0, out.data.row_bytes);
  }

  for (int64_t group = 0; group < out.groups; ++group) {
    if (!quantize_group<Codec>(p.x, out, p.options, top, group)) return false;
  }
  return true;
}

Schedule schedule(const QuantizeProblem& p) {
  const int64_t bands = p.out.groups == 0 ? 0 : p.out.rows / p.out.group_rows;
  return {{bands, 10 * element_count(p.x)}};
}

int64_t run(const QuantizeProblem& p, const uint8_t* /*workspace*/, int64_t begin, int64_t end) {
  return with_public_codec(p.out.format, [&]<class Codec>(CodecTag<Codec>) {
    for (int64_t band = begin; band < end; ++band) {
      if (!quantize_band<Codec>(p, band * p.out.group_rows)) return band * p.out.group_rows;
    }
    return kNoFault;
  });
}

}  // namespace

constinit const Kernel<QuantizeProblem> kQuantize = {
    .name = "quantize.reference", .schedule = schedule, .run = run};

constinit const Kernel<UpdateProblem> kUpdate =
    update_kernel<schedule, run>("update.reference", kNoFeatures);

}  // namespace lowbit::reference
