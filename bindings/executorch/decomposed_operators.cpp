// quantized_decomposed::embedding_byte, embedding_4bit and embedding_2bit. Their tensors are the
// planes of lowbit's `executorch` format.
#include "bindings/executorch/groups.h"
#include "bindings/executorch/operators.h"
#include "bindings/executorch/run.h"

namespace lowbit_executorch {
namespace {

Error look_up(int bits, const Tensor& weight, const Tensor& scales, const MaybeTensor& zeros,
              const Tensor& indices, Tensor& out) {
  LOWBIT_REQUIRE(weight.dim() == 2, "the weight has %zd axes, not 2", weight.dim());
  const bool is_uint8 = weight.scalar_type() == ScalarType::Byte;
  LOWBIT_REQUIRE(is_uint8 || (bits == 8 && weight.scalar_type() == ScalarType::Char),
                 "the weight is %s, but must be Byte%s", type_name(weight),
                 bits == 8 ? " or Char" : "");
  const int32_t scale_dtype = dtype_of(scales);
  LOWBIT_REQUIRE(
      scale_dtype == LOWBIT_F32 || scale_dtype == LOWBIT_F16 || scale_dtype == LOWBIT_BF16,
      "the scales are %s, but must be Float, Half or BFloat16", type_name(scales));
  LOWBIT_REQUIRE(!zeros || zeros->scalar_type() == scales.scalar_type(),
                 "the zero points are %s, but the scales are %s", type_name(*zeros),
                 type_name(scales));

  const int64_t rows = weight.size(0);
  const int64_t cols = int64_t{weight.size(1)} * (8 / bits);
  auto format = defaults<lowbit_format_desc>();
  format.scheme = LOWBIT_SCHEME_EXECUTORCH;
  format.bits = bits;
  format.scale_dtype = scale_dtype;
  format.zeros = zeros ? LOWBIT_YES : LOWBIT_NO;
  // Narrower codes are signed, though they are packed in uint8.
  format.is_signed = bits == 8 && is_uint8 ? LOWBIT_NO : LOWBIT_YES;
  ET_CHECK_OK_OR_RETURN_ERROR(read_group_size(scales, zeros, rows, cols, format.group_size));
  ET_CHECK_OK_OR_RETURN_ERROR(check_indices(indices, rows));
  prefetch_first_row(indices, rows, weight);
  prefetch_first_row(indices, rows, scales);
  if (zeros) prefetch_first_row(indices, rows, *zeros);

  Weights table;
  ET_CHECK_OK_OR_RETURN_ERROR(table.set_format(format));
  ET_CHECK_OK_OR_RETURN_ERROR(table.add_plane(LOWBIT_PLANE_DATA, weight));
  ET_CHECK_OK_OR_RETURN_ERROR(table.add_plane(LOWBIT_PLANE_SCALES, scales));
  if (zeros) ET_CHECK_OK_OR_RETURN_ERROR(table.add_plane(LOWBIT_PLANE_ZEROS, *zeros));
  ET_CHECK_OK_OR_RETURN_ERROR(table.set_shape(rows, cols));
  return run_embedding(table, indices, out);
}

}  // namespace

// quant_min and quant_max are for the exporter's patterns, and enter no value.
template <int Bits>
Error Decomposed<Bits>::embedding(KernelRuntimeContext& /*host*/, const Tensor& weight,
                                  const Tensor& scales, const MaybeTensor& zeros,
                                  int64_t /*quant_min*/, int64_t /*quant_max*/,
                                  const Tensor& indices, Tensor& out) {
  return look_up(Bits, weight, scales, zeros, indices, out);
}

template <int Bits>
Error Decomposed<Bits>::embedding_dtype(KernelRuntimeContext& /*host*/, const Tensor& weight,
                                        const Tensor& scales, const MaybeTensor& zeros,
                                        int64_t /*quant_min*/, int64_t /*quant_max*/,
                                        const Tensor& indices, std::optional<ScalarType> dtype,
                                        Tensor& out) {
  LOWBIT_REQUIRE(!dtype || *dtype == out.scalar_type(), "dtype is %s, but out is %s",
                 executorch::runtime::toString(*dtype), type_name(out));
  return look_up(Bits, weight, scales, zeros, indices, out);
}

template struct Decomposed<2>;
template struct Decomposed<4>;
template struct Decomposed<8>;

}  // namespace lowbit_executorch
