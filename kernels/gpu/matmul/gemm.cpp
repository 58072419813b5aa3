#include "kernels/gpu/matmul/gemm.h"

#include "kernels/gpu/common/records.h"

namespace lowbit::gpu {
namespace {

// Fixed, and not the device's own, so that a product has the same bits on any GPU of one kind.
constexpr int64_t kBlocksToFill = 512;
constexpr int64_t kLeastSplitCols = 512;

struct AddSplits : PlainBlocks {
  Output output;

  LOWBIT_DEVICE void operator()(int64_t block) const {
    const int64_t count = output.out.rows * output.out.cols;
    const int64_t i = thread_of(block);
    if (i >= count) return;
    float sum = 0;
    for (int64_t split = 0; split < output.splits; ++split)
      sum += output.partials[split * count + i];
    output.finish(i / output.out.cols, i % output.out.cols, sum);
  }
};

}  // namespace

GemmPlan::GemmPlan(const MatmulProblem& p, TileShape tile, bool may_split)
    : p_(p),
      tile_(tile),
      tiles_(ceil_div(p.m(), tile.m) * ceil_div(p.n(), tile.n)),
      split_cols_(max<int64_t>(p.k(), 1)) {
  if (!may_split || tiles_ == 0 || p.k() < 2 * kLeastSplitCols) return;
  const int64_t wanted = min(ceil_div(kBlocksToFill, tiles_), p.k() / kLeastSplitCols);
  split_cols_ = round_up(ceil_div(p.k(), wanted), tile.k);
  splits_ = ceil_div(p.k(), split_cols_);
}

// A block draws on its share of the GPU, and no more, so too few of them leave the rest idle. x is
// read again for each tile of weights, from L2, which is about twice as fast.
Schedule GemmPlan::schedule(double flops) const {
  const double weights = double(p_.n()) * double(p_.k());
  const auto passes = double(ceil_div(p_.m(), tile_.m));
  const double weight_bytes = weights * p_.weights.format.bits / 8;
  const double x_size = p_.activations == Activations::kFloat ? 2 : 1;
  const double from_l2 = passes * (weight_bytes + weights * x_size * tile_.m / tile_.n);
  const double busy =
      max(max(weight_bytes, from_l2 / 2) / 2500, 2 * weights * passes * tile_.m / flops);
  const double filled = min(double(max<int64_t>(blocks(), 1)) / (kBlocksToFill / 2.0), 1.0);
  const double adding = splits() ? nanoseconds_to_move(double(partial_bytes())) : 0;
  return {.run = {1, nanoseconds_to_move(0) + busy / filled + adding},
          .workspace_bytes = x_bytes() + (splits() ? partial_bytes() : 0)};
}

Matrix GemmPlan::fp8_x_layout() const {
  Matrix x = {};
  x.format = p_.fp8_format;
  x.packing = Packing::kSource;
  x.rows = p_.m();
  x.cols = p_.k();
  x.group_shift = -1;
  x.group_cols = max<int64_t>(x.cols, 1);
  x.group_rows = x.groups = 1;
  x.data = {nullptr, round_up(p_.k(), kPacketBytes), p_.m(), p_.k()};
  x.scales = {nullptr, sizeof(float), p_.m(), sizeof(float)};
  return x;
}

int64_t GemmPlan::x_bytes() const {
  if (p_.activations != Activations::kFp8) return 0;
  return round_up(p_.m() * (fp8_x_layout().data.stride + int64_t{sizeof(float)}), 256);
}

Matrix GemmPlan::quantized_x(Queue& queue) const {
  if (p_.activations != Activations::kFp8 || p_.m() == 0) return p_.x_quantized;
  Matrix x = fp8_x_layout();
  x.data.data = queue.launch().workspace;
  x.scales.data = x.data.row(p_.m());
  enqueue_quantize(queue, {p_.x, x, p_.fp8_options}, queue.launch().faults);
  return x;
}

Output GemmPlan::output(const Launch& launch, bool staged) const {
  float* partials =
      splits() || staged ? reinterpret_cast<float*>(launch.workspace + x_bytes()) : nullptr;
  return {p_.out, p_.bias, {}, {}, splits_, split_cols_, partials};
}

const char* finish_splits(Queue& queue, const Output& output) {
  if (output.partials != nullptr) {
    queue.run(AddSplits{{}, output}, ceil_div(output.out.rows * output.out.cols, kThreads));
  }
  return queue.failure();
}

}  // namespace lowbit::gpu
