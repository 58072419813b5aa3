// Weights of any format, in place, times any activations, on matrix cores. Both are cut into bf16
// pieces (see pieces.h): x by a launch of its own, and the weights as each thread decodes a step
// into shared memory. Products of pieces that are under 2^-21 of the whole are left out.
//
// A step is multiplied from zero and added in f32 outside the matrix core, which may not round.
#include "kernels/gpu/common/records.h"
#include "kernels/gpu/matmul/pieces.h"
#include "kernels/gpu/matmul/routing.h"
#include "kernels/gpu/matmul/tiles.h"
#include "kernels/gpu/readers/readers.h"

namespace lowbit::gpu {
namespace {

template <int TileM, int TileN>
struct WeightOnlyGemm {
  static constexpr int kSteps = kThreads / TileN;  // in a stage
  static constexpr int kTileK = kSteps * kCols;
  using Tiling = Waves<MatrixCore, TileM, TileN>;
  using WeightTile = SharedTile<TileN, 4 * kSteps>;
  using XTile = SharedTile<TileM, 4 * kSteps>;

  static constexpr int kResidentBlocks = TileM > 16 ? 2 : 3;
  static constexpr int kMostSharedBytes = kMostPieces * (WeightTile::kBytes + XTile::kBytes);
  static_assert(kMostSharedBytes >= Tiling::kWritingBytes);
  LOWBIT_INLINE static constexpr int threads(int wave) { return Tiling::threads(wave); }

  StepSource weights;
  int weight_pieces;
  PiecesOfX x;
  Output output;
  Routes routes;
  Routing routing;

  LOWBIT_DEVICE static uint8_t* weight_tile(int piece) {
    return dynamic_shared() + piece * WeightTile::kBytes;
  }
  LOWBIT_DEVICE static uint8_t* x_tile(int piece) {
    return weight_tile(kMostPieces) + piece * XTile::kBytes;
  }

  LOWBIT_DEVICE void operator()(int64_t block) const {
    LOWBIT_SHARED int64_t x_rows[TileM];
    const bool is_grouped = routing.tiles != nullptr;
    const BlockWork work =
        is_grouped ? routed_work(block) : work_of(output, TileM, TileN, weights.matrix.cols, block);
    if (work.rows_left <= 0 || (is_grouped && !routes.is_for_this_launch(work.expert))) return;
    if (const int row = thread_index(); row < TileM) {
      const int64_t out_row = work.out_row(int(min<int64_t>(row, work.rows_left - 1)));
      x_rows[row] = is_grouped ? divide(out_row, routes.slots_in_row).whole : out_row;
    }
    share_levels(weights.matrix.format);
    const int64_t first_row =
        is_grouped ? routes.first_weight_row(work.expert, output.out.cols) : 0;
    const int64_t own_row =
        first_row + min(work.top_n + thread_index() % TileN, output.out.cols - 1);
    const bool has_weights =
        work.top_n + Tiling::first_weight_row(0) < output.out.cols;  // this wave
    typename Tiling::Sums sums = {};
    LOWBIT_NO_UNROLL
    for (int64_t col = work.begin; col < work.end; col += kTileK) {
      stage_x(x_rows, col);
      if (thread_index() < kThreads) stage_weights(own_row, col);
      if constexpr (kCopiesAsynchronously) wait_for_copies<0>();
      barrier();
      LOWBIT_NO_UNROLL
      for (int step = 0; step < kSteps && has_weights; ++step) multiply(step, work.rows_left, sums);
      barrier();
    }
    Tiling::write(sums, output, work);
  }

  // Slots that have no expert multiply no columns, and so get zeros.
  LOWBIT_DEVICE BlockWork routed_work(int64_t block) const {
    const auto [across, index] = divide(block, routing.tile_count);
    const RoutedTile tile = routing.tiles[index];
    const int64_t end = tile.expert == Routes::kNoExpert ? 0 : weights.matrix.cols;
    return {0, 0, across * TileN, tile.rows, 0, 0, end, routing.slots + tile.first, tile.expert};
  }

  LOWBIT_DEVICE void stage_x(const int64_t* rows, int64_t col) const {
    constexpr int kPackets = TileM * XTile::kPackets;
    LOWBIT_NO_UNROLL
    for (int i = thread_index(); i < x.count * kPackets; i += Tiling::kBlockThreads) {
      const int row = i % kPackets / XTile::kPackets;
      const int packet = i % XTile::kPackets;
      uint8_t* to = x_tile(i / kPackets) + XTile::offset(row, packet);
      const uint8_t* from = x.at(i / kPackets, rows[row], col + 8 * packet);
      if constexpr (kCopiesAsynchronously)
        copy_async(to, from, true);
      else
        store_wide(to, packet_of(load_input<FourWords>(from)));
    }
    if constexpr (kCopiesAsynchronously) commit_copies();
  }

  LOWBIT_DEVICE void stage_weights(int64_t row, int64_t col) const {
    const int own_step = thread_index() / TileN;
    const int step = int(col / kCols) + own_step;
    const int count = cols_in_step(weights.matrix.cols, step);
    Values values = {};
    if (count > 0) decode_step(weights, row, step, values);
    if (count < kCols) fill_past(values, count, 0);
    cut_into_pieces(values, weight_pieces, [&](int piece, int packet, const Packet& tops) {
      store_wide(
          weight_tile(piece) + WeightTile::offset(thread_index() % TileN, 4 * own_step + packet),
          tops);
    });
  }

  LOWBIT_DEVICE void multiply(int step, int64_t rows_left, typename Tiling::Sums& sums) const {
    typename Tiling::Sums products = {};
    LOWBIT_NO_UNROLL
    for (int piece = weight_pieces - 1; piece >= 0; --piece) {
      StepOperands rows[Tiling::kTilesN];
      LOWBIT_UNROLL
      for (int i = 0; i < Tiling::kTilesN; ++i) {
        rows[i].template load<WeightTile>(weight_tile(piece), Tiling::first_weight_row(i), step);
      }
      LOWBIT_NO_UNROLL
      for (int x_piece = min(x.count, kMostPieces - piece) - 1; x_piece >= 0; --x_piece) {
        LOWBIT_UNROLL
        for (int j = 0; j < Tiling::kTilesM; ++j) {
          if (Tiling::first_x_row(j) >= rows_left)
            break;  // as in most of a grouped product's last tiles
          StepOperands values;
          values.load<XTile>(x_tile(x_piece), Tiling::first_x_row(j), step);
          LOWBIT_UNROLL
          for (int i = 0; i < Tiling::kTilesN; ++i)
            rows[i].template multiply<DType::kBF16>(values, products[i][j]);
        }
      }
    }
    LOWBIT_UNROLL
    for (int tile = 0; tile < Tiling::kTilesN * Tiling::kTilesM; ++tile) {
      const int i = tile / Tiling::kTilesM;
      const int j = tile % Tiling::kTilesM;
      LOWBIT_UNROLL
      for (int s = 0; s < MatrixCore::kSums; ++s) sums[i][j][s] += products[i][j][s];
    }
  }
};

template <int TileM, int TileN>
struct WeightOnlyFamily {
  using Body = WeightOnlyGemm<TileM, TileN>;

  static const char* why_not(const MatmulProblem& p) { return why_not_row_of(p.k()); }

  static GemmPlan plan(const MatmulProblem& p, bool may_split) {
    return {p, {TileM, TileN, Body::kTileK}, may_split, pieces_workspace_bytes(p)};
  }

  static GemmRates rates(const MatmulProblem& p) {
    const int weight_pieces = pieces_for(p.weights.format);
    const int x_pieces = lay_out_pieces(p).count;
    const double decoding = source_of(p.weights).reader == kAnyReader ? kAnyReaderInstructions : 6;
    return {500e3 / min(weight_pieces * x_pieces, 6), decoding + weight_pieces * (2 + TileM / 32.0),
            2.0 * x_pieces, Body::kResidentBlocks, 1};
  }

  static const char* run(const MatmulProblem& p, const GemmPlan& plan, const Launch& launch) {
    Queue queue(launch);
    const Body body = {source_of(p.weights),
                       pieces_for(p.weights.format),
                       enqueue_pieces(p, queue),
                       plan.output(launch),
                       {},
                       {}};
    return queue.run(body, plan.blocks()).failure();
  }

  // As a plain product whose rows are padded to whole tiles for each expert that is likely in use.
  static Schedule schedule_grouped(const GroupedProblem& p) {
    MatmulProblem padded = p.whole;
    const int64_t used = clamp<int64_t>(p.slots(), 1, p.experts);
    padded.out.rows = used * round_up(ceil_div(p.slots(), used), TileM);
    const double multiplying = plan(padded, false).schedule(rates(padded)).run.nanoseconds;
    return {.run = {1, nanoseconds_to_move(0) + multiplying},
            .workspace_bytes = pieces_workspace_bytes(p.whole) + Routing::bytes(p, TileM)};
  }

  static const char* run_grouped(const GroupedProblem& p, const Launch& launch) {
    if (p.slots() == 0) return nullptr;
    const MatmulProblem& whole = p.whole;
    Queue queue(launch);
    const Routing routing =
        enqueue_routing(p, TileM, launch.workspace + pieces_workspace_bytes(whole), queue);
    const PiecesOfX x = enqueue_pieces(whole, queue);
    const Output output = plan(whole, false).output(launch);
    for_each_launch(p, launch, [&](const StepSource& weights, const Routes& routes) {
      queue.run(Body{weights, pieces_for(whole.weights.format), x, output, routes, routing},
                routing.tile_count * ceil_div(whole.n(), TileN));
    });
    return queue.failure();
  }

  static constexpr Kernel<GroupedProblem> grouped(const char* name) {
    return {.name = name,
            .why_not = [](const GroupedProblem& p) { return why_not(p.whole); },
            .schedule = schedule_grouped,
            .launch = run_grouped,
            .order = SumOrder::kMatrixCorePieces};
  }
};

}  // namespace

#define LOWBIT_WEIGHT_ONLY_TILE(m, n)                                                    \
  LOWBIT_WITH_AND_WITHOUT_SPLITS("weight_only_m" #m "n" #n, SumOrder::kMatrixCorePieces, \
                                 WeightOnlyFamily<m, n>)

constinit Kernel<MatmulProblem> kMatmulWeightOnly[4] = {LOWBIT_WEIGHT_ONLY_TILE(16, 128),
                                                        LOWBIT_WEIGHT_ONLY_TILE(64, 64)};

constinit Kernel<GroupedProblem> kGroupedWeightOnly[2] = {
    WeightOnlyFamily<16, 128>::grouped("grouped_matmul.weight_only_m16n128." LOWBIT_GPU_NAME),
    WeightOnlyFamily<64, 64>::grouped("grouped_matmul.weight_only_m64n64." LOWBIT_GPU_NAME)};

}  // namespace lowbit::gpu
