#include "kernels/gpu/matmul/pieces.h"

#include "kernels/gpu/matmul/activations.h"
#include "kernels/gpu/readers/any_reader.h"

namespace lowbit::gpu {
namespace {

constexpr int kPieceBits = 8;

int significant_bits(DType dtype) {
  return dtype == DType::kBF16 ? 8 : dtype == DType::kF16 ? 11 : 24;
}

int element_bits(const Format& format) {
  switch (format.elements) {
    case Elements::kUniform: return format.offsets == Offsets::kNone ? format.bits : 8;
    case Elements::kSigns: return 0;
    case Elements::kE4m3:
    case Elements::kE4m3Fnuz:
    case Elements::kE5m2: return 4;
    case Elements::kE2m1: return 2;
    case Elements::kIq4: return 7;
    case Elements::kNf4: return 24;
  }
  LOWBIT_UNREACHABLE();
}

int value_bits(const Format& format) {
  if (format.scales == Scales::kReciprocal) return significant_bits(format.scale_dtype);
  if (has_bias(format) || format.offsets == Offsets::kFloatZero) return 24;
  if (format.scales == Scales::kExponent) return element_bits(format);
  return element_bits(format) + significant_bits(format.scale_dtype);
}

int pieces_for_bits(int bits) { return min(int(ceil_div(bits, kPieceBits)), kMostPieces); }

// A thread has a step.
struct CutX : PlainBlocks {
  Dense x;  // unless it is quantized
  Matrix quantized;
  Format weights;
  bool rounds_to_int8;
  int64_t rows;
  PiecesOfX pieces;

  LOWBIT_DEVICE void operator()(int64_t block) const {
    const Quotient item = divide(thread_of(block), pieces.stride / (2 * kCols));
    const int64_t row = item.whole;
    const int64_t step = item.rest;
    Values values;
    if (x.present())
      load_step(values, x, row, step, row < rows ? cols_in_step(x.cols, step) : 0);
    else
      decode_any(quantized, row, step, values);
    if (rounds_to_int8) {
      const float scale = round_to_int8(values, weights);
      LOWBIT_UNROLL
      for (float& value : values) value *= scale;
    }
    if (row >= rows) return;
    cut_into_pieces(values, pieces.count, [&](int piece, int packet, const Packet& tops) {
      store_output(pieces.at(piece, row, step * kCols + 8 * packet), four_words_of(tops));
    });
  }
};

int64_t rows_of_x(const MatmulProblem& p) {
  return p.activations == Activations::kAlreadyQuantized ? p.m() : p.x.rows;
}

}  // namespace

int pieces_for(const Format& format) { return pieces_for_bits(value_bits(format)); }

PiecesOfX lay_out_pieces(const MatmulProblem& p) {
  const int64_t stride = 2 * round_up(p.k(), PiecesOfX::kPaddedTo);
  const int count =
      p.activations == Activations::kFloat ? pieces_for_bits(significant_bits(p.x.dtype))
      : p.activations == Activations::kAlreadyQuantized ? pieces_for(p.x_quantized.format)
                                                        : kMostPieces;
  return {nullptr, stride, rows_of_x(p) * stride, count};
}

int64_t pieces_workspace_bytes(const MatmulProblem& p) {
  const PiecesOfX pieces = lay_out_pieces(p);
  return fp8_x_bytes(p) + pieces.count * pieces.plane_bytes;
}

PiecesOfX enqueue_pieces(const MatmulProblem& p, Queue& queue) {
  PiecesOfX pieces = lay_out_pieces(p);
  pieces.data = queue.launch().workspace + fp8_x_bytes(p);
  const bool is_plain = p.activations == Activations::kFloat || p.activations == Activations::kInt8;
  const CutX body = {{},
                     is_plain ? p.x : Dense{},
                     quantized_x(p, queue),
                     p.weights.format,
                     p.activations == Activations::kInt8,
                     rows_of_x(p),
                     pieces};
  queue.run(body, ceil_div(pieces.plane_bytes / (2 * kCols), kThreads));
  return pieces;
}

}  // namespace lowbit::gpu
