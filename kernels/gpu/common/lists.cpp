// Every kernel of a GPU module, operation by operation.
#include <array>

#include "kernels/gpu/common/records.h"

namespace lowbit::gpu {
namespace {

// The address of each record, and of each in an array, as a list that lasts.
template <class Problem>
class List {
 public:
  template <class... Records>
  explicit List(const Records&... records) {
    (add(records), ...);
  }
  List(const List&) = delete;
  List& operator=(const List&) = delete;

  KernelList<Problem> all() const { return {addresses_.data(), count_}; }

 private:
  static constexpr size_t kMost = std::is_same_v<Problem, MatmulProblem> ? 32 : 4;

  void add(const Kernel<Problem>& record) {
    addresses_.at(count_) = &(records_.at(count_) = record);
    ++count_;
  }
  template <size_t Count>
  void add(const Kernel<Problem> (&records)[Count]) {
    for (const Kernel<Problem>& record : records) add(record);
  }

  std::array<Kernel<Problem>, kMost> records_ = {};
  std::array<const Kernel<Problem>*, kMost> addresses_ = {};
  size_t count_ = 0;
};

// Each operation calls this once.
template <class Problem, class... More>
KernelList<Problem> list_of(const Kernel<Problem>& first, const More&... more) {
  static const List<Problem> list(first, more...);
  return list.all();
}

}  // namespace

const KernelLists& kernel_lists() {
  static const KernelLists lists = {{
      list_of(quantize_kernel("quantize." LOWBIT_GPU_NAME)),
      list_of(update_kernel("update." LOWBIT_GPU_NAME)),
      list_of(dequantize_kernel("dequantize." LOWBIT_GPU_NAME)),
      list_of(embedding_kernel("embedding." LOWBIT_GPU_NAME)),
      list_of(packed_embedding_kernel("packed_embedding." LOWBIT_GPU_NAME)),
      list_of(embedding_bag_kernel("embedding_bag." LOWBIT_GPU_NAME)),
      list_of(matvec_kernel("matmul.matvec." LOWBIT_GPU_NAME), kMatmulSlabs, kMatmulFp8,
#ifdef LOWBIT_HAS_CUBLAS_LT
              kMatmulCublasLt,
#endif
              kMatmulWeightOnly, f32_gemm_kernel("matmul.f32." LOWBIT_GPU_NAME)),
      list_of(prepack_kernel("prepack." LOWBIT_GPU_NAME)),
      {},  // convert
      list_of(grouped_matvec_kernel("grouped_matmul.matvec." LOWBIT_GPU_NAME), kGroupedWeightOnly),
      {},  // calibrated
      {},  // factor
  }};
  return lists;
}

}  // namespace lowbit::gpu
