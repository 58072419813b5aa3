// Prepacking only moves bytes, so one portable copy serves every instruction set.
#include "kernels/codec/u4_tiles.h"
#include "kernels/cpu/kernels.h"

namespace lowbit::cpu {
namespace {

// An item is one row of the target's planes.
Schedule schedule(const PrepackProblem& p) {
  const Plane& data = p.target.data;
  return {{p.target.groups == 0 ? 0 : data.rows, 0.3 * double(data.rows) * double(data.row_bytes)}};
}

const char* why_not_copy(const PrepackProblem& p) {
  return p.target.layout == p.source.layout ? nullptr : "a better layout was chosen";
}

int64_t copy(const PrepackProblem& p, const uint8_t* /*workspace*/, int64_t begin, int64_t end) {
  for (const auto plane : kPlanes) {
    const Plane& from = p.source.*plane;
    for (int64_t row = begin; row < min(end, from.rows); ++row) {
      std::memcpy((p.target.*plane).row(row), from.row(row), from.row_bytes);
    }
  }
  return kNoFault;
}

// Deals out the rows of a panel `Bytes` at a time: a piece of row 0, a piece of row 1, and so on.
template <int64_t Bytes>
void interleave(const Plane& from, const Plane& to, int64_t panel) {
  std::memset(to.row(panel), 0, to.row_bytes);
  for (int64_t lane = 0; lane < min(kPanelRows, from.rows - panel * kPanelRows); ++lane) {
    const uint8_t* source = from.row(panel * kPanelRows + lane);
    uint8_t* target = to.row(panel) + lane * Bytes;
    int64_t at = 0;
    for (; at + Bytes <= from.row_bytes; at += Bytes) {
      std::memcpy(target + at * kPanelRows, source + at, Bytes);
    }
    if (at < from.row_bytes) {
      std::memcpy(target + at * kPanelRows, source + at, from.row_bytes - at);
    }
  }
}

const char* why_not_u4_tiles(const PrepackProblem& p) {
  if (p.source.layout == Layout::kU4Tiles) return "the tensor is in tiles already";
  return p.target.layout == Layout::kU4Tiles ? nullptr : "4-bit tiles were not chosen";
}

int64_t u4_tiles(const PrepackProblem& p, const uint8_t* /*workspace*/, int64_t begin,
                 int64_t end) {
  const Format& format = p.source.format;
  const auto interleave_scales = size_of(format.scale_dtype) == 4 ? interleave<4> : interleave<2>;
  for (int64_t panel = begin; panel < end; ++panel) {
    interleave<kTileLaneBytes>(p.source.data, p.target.data, panel);
    interleave_scales(p.source.scales, p.target.scales, panel);
    if (format.has_zeros) interleave<1>(p.source.zeros, p.target.zeros, panel);
  }
  return kNoFault;
}

}  // namespace

constinit const Kernel<PrepackProblem> kPrepackCopy = {
    .name = "prepack.copy", .why_not = why_not_copy, .schedule = schedule, .run = copy};

constinit const Kernel<PrepackProblem> kPrepackU4Tiles = {
    .name = "prepack.u4_tiles", .why_not = why_not_u4_tiles, .schedule = schedule, .run = u4_tiles};

}  // namespace lowbit::cpu
