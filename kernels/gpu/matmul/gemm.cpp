#include "kernels/gpu/matmul/gemm.h"

#include <chrono>
#include <random>

#include "kernels/gpu/codecs/quantize.h"

namespace lowbit::gpu {
namespace {

// These are fixed, and not the device's own, so that a product has the same bits on any GPU of one
// kind. They are near an H100's.
constexpr int64_t kMultiprocessors = 132;
constexpr int64_t kBlocksToFill = 512;
constexpr int64_t kLeastSplitCols = 512;
constexpr double kLatencyNanoseconds = 700;

constexpr int64_t kPartAlignment = 256;

Atomic draw_tag() {
  thread_local std::mt19937_64 random(std::chrono::steady_clock::now().time_since_epoch().count());
  return Atomic{random()} << 16;
}

Matrix fp8_x_layout(const MatmulProblem& p) {
  Matrix x = {};
  x.format = p.fp8_format;
  x.packing = Packing::kSource;
  x.rows = p.x.rows;
  x.cols = p.k();
  x.group_shift = -1;
  x.group_cols = max<int64_t>(x.cols, 1);
  x.group_rows = x.groups = 1;
  x.data = {nullptr, round_up(x.cols, kPacketBytes), x.rows, x.cols};
  x.scales = {nullptr, sizeof(float), x.rows, sizeof(float)};
  return x;
}

}  // namespace

GemmPlan::GemmPlan(const MatmulProblem& p, TileShape tile, bool may_split, int64_t x_bytes)
    : p_(p),
      tile_(tile),
      x_bytes_(round_up(x_bytes, kPartAlignment)),
      tiles_(ceil_div(p.m(), tile.m) * ceil_div(p.n(), tile.n)),
      split_cols_(max<int64_t>(p.k(), 1)) {
  if (!may_split || tiles_ == 0 || p.k() < 2 * kLeastSplitCols) return;
  const int64_t wanted = min(ceil_div(kBlocksToFill, tiles_), p.k() / kLeastSplitCols);
  split_cols_ = round_up(ceil_div(p.k(), wanted), tile.k);
  splits_ = ceil_div(p.k(), split_cols_);
}

const char* GemmPlan::why_no_split() const {
  if (splits_ > 1 || p_.m() == 0) return nullptr;
  return "K is too short, or the tiles too many, to gain from a split";
}

int64_t GemmPlan::partial_bytes() const {
  return splits_ > 1 ? round_up(splits_ * p_.m() * p_.n() * int64_t{sizeof(float)}, kPartAlignment)
                     : 0;
}

// The longest of four times. Weights come from memory once, and tiles from L2, which is about twice
// as fast. The busiest multiprocessor does its blocks' arithmetic. And blocks run in rounds of as
// many as are resident, each waiting for one stage after another.
Schedule GemmPlan::schedule(const GemmRates& rates) const {
  const double weight_size = p_.weights.format.bits / 8.0;
  const auto cols = double(split_cols_);
  const double from_memory = double(p_.n()) * double(p_.k()) * weight_size / kBytesPerNanosecond;
  const double from_l2 = double(blocks()) * cols *
                         (tile_.n * weight_size + tile_.m * rates.x_size) /
                         (2 * kBytesPerNanosecond);
  const double for_each_weight = max(
      2 * tile_.m / rates.flops, rates.instructions / (kInstructionsPerByte * kBytesPerNanosecond));
  const double arithmetic =
      double(round_up(blocks(), kMultiprocessors)) * cols * tile_.n * for_each_weight;
  const auto rounds = double(ceil_div(blocks(), kMultiprocessors * rates.resident_blocks));
  const double waiting = rounds * cols / tile_.k / rates.stages_in_flight * kLatencyNanoseconds;

  const double preparing = x_bytes_ > 0 ? nanoseconds_to_move(double(x_bytes_)) : 0;
  const double adding =
      splits_ > 1 ? 2 * kLatencyNanoseconds + double(partial_bytes()) / kBytesPerNanosecond : 0;
  const double busy = max(max(from_memory, from_l2), max(arithmetic, waiting));
  return {.run = {1, preparing + nanoseconds_to_move(0) + busy + adding},
          .workspace_bytes =
              x_bytes_ + partial_bytes() + (splits_ > 1 ? tiles_ * int64_t{sizeof(Atomic)} : 0)};
}

Output GemmPlan::output(const Launch& launch) const {
  Output output = {p_.out, p_.bias, {}, {}, splits_, split_cols_, nullptr, nullptr, 0};
  if (splits_ == 1) return output;
  output.partials = reinterpret_cast<float*>(launch.workspace + x_bytes_);
  output.arrivals = reinterpret_cast<Atomic*>(launch.workspace + x_bytes_ + partial_bytes());
  output.tag = draw_tag();
  return output;
}

int64_t fp8_x_bytes(const MatmulProblem& p) {
  if (p.activations != Activations::kFp8) return 0;
  return round_up(p.x.rows * (fp8_x_layout(p).data.stride + int64_t{sizeof(float)}),
                  kPartAlignment);
}

Matrix quantized_x(const MatmulProblem& p, Queue& queue) {
  if (p.activations != Activations::kFp8) return p.x_quantized;
  Matrix x = fp8_x_layout(p);
  x.data.data = queue.launch().workspace;
  x.scales.data = x.data.row(x.rows);
  enqueue_quantize(queue, {p.x, x, p.fp8_options}, queue.launch().faults);
  return x;
}

}  // namespace lowbit::gpu
