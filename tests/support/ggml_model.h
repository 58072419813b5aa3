// A small model as a real ggml graph, with ggml's own operations or with lowbit's.
#pragma once

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <lowbit_ggml.h>

#include <cstring>
#include <random>
#include <stdexcept>
#include <vector>

namespace support {

using Ops = std::unique_ptr<lowbit_ggml, void (*)(lowbit_ggml*)>;

inline Ops make_ops(int threads) {
  return {lowbit_ggml_create(threads, nullptr), lowbit_ggml_destroy};
}

inline ggml_context_ptr make_ggml_context(size_t tensors) {
  return ggml_context_ptr(
      ggml_init({tensors * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true}));
}

inline ggml_backend_buffer_type_t repack_buffer_type() {
  ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
  const auto extra_types = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
      ggml_backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts"));
  for (auto* type = extra_types(ggml_backend_reg_dev_get(cpu, 0)); *type != nullptr; ++type) {
    if (std::string(ggml_backend_buft_name(*type)) == "CPU_REPACK") return *type;
  }
  throw std::runtime_error("this ggml was built without its repacked kernels");
}

// Those of ggml's types that lowbit has a format for.
inline std::vector<ggml_type> known_types() {
  return {GGML_TYPE_Q4_0,   GGML_TYPE_Q4_1,   GGML_TYPE_Q5_0,  GGML_TYPE_Q5_1, GGML_TYPE_Q8_0,
          GGML_TYPE_Q2_K,   GGML_TYPE_Q3_K,   GGML_TYPE_Q4_K,  GGML_TYPE_Q5_K, GGML_TYPE_Q6_K,
          GGML_TYPE_IQ4_NL, GGML_TYPE_IQ4_XS, GGML_TYPE_TQ2_0, GGML_TYPE_MXFP4};
}

// Square matrices, all of the same random values.
struct GgmlWeights {
  ggml_context_ptr context;
  ggml_backend_buffer_ptr buffer;
  std::vector<ggml_tensor*> matrices;

  GgmlWeights(ggml_type type, int64_t width, size_t count,
              ggml_backend_buffer_type_t where = ggml_backend_cpu_buffer_type())
      : context(make_ggml_context(count)), matrices(count) {
    for (auto& matrix : matrices) matrix = ggml_new_tensor_2d(context.get(), type, width, width);
    buffer.reset(ggml_backend_alloc_ctx_tensors_from_buft(context.get(), where));
    std::mt19937 random(1);
    std::normal_distribution<float> distribution(0, 0.02F);
    std::vector<float> values(width * width);
    for (float& value : values) value = distribution(random);
    std::vector<uint8_t> bytes(ggml_nbytes(matrices[0]));
    ggml_quantize_chunk(type, values.data(), bytes.data(), 0, width, width, nullptr);
    for (auto* matrix : matrices) ggml_backend_tensor_set(matrix, bytes.data(), 0, bytes.size());
  }
};

// Looks tokens up in `table`. Then each layer adds silu(W * rms_norm(state)) to the state.
class GgmlModel {
 public:
  // With no `ops`, every node is ggml's own.
  GgmlModel(lowbit_ggml* ops, ggml_tensor* table, const std::vector<ggml_tensor*>& layers,
            int64_t tokens, int threads)
      : context_(make_ggml_context(8 * layers.size() + 8)) {
    ggml_context* ctx = context_.get();
    lowbit_error error;
    const auto checked = [&](ggml_tensor* node) {
      return node != nullptr ? node : throw std::runtime_error(error.message);
    };
    tokens_ = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, tokens);
    ggml_set_input(tokens_);
    state_ = ops != nullptr ? checked(lowbit_ggml_get_rows(ops, ctx, table, tokens_, &error))
                            : ggml_get_rows(ctx, table, tokens_);
    for (ggml_tensor* layer : layers) {
      ggml_tensor* x = ggml_rms_norm(ctx, state_, 1e-6F);
      ggml_tensor* y = ops != nullptr ? checked(lowbit_ggml_mul_mat(ops, ctx, layer, x, &error))
                                      : ggml_mul_mat(ctx, layer, x);
      state_ = ggml_add(ctx, state_, ggml_silu(ctx, y));
    }
    graph_ = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph_, state_);
    if (!ggml_gallocr_alloc_graph(allocator_.get(), graph_)) throw std::bad_alloc();
    ggml_threadpool_params params = ggml_threadpool_params_default(threads);
    pool_.reset(ggml_threadpool_new(&params));
    plan_ = ggml_graph_plan(graph_, threads, pool_.get());
    work_.resize(plan_.work_size);
    plan_.work_data = work_.data();
  }

  void compute(const std::vector<int32_t>& tokens) {
    ggml_backend_tensor_set(tokens_, tokens.data(), 0, ggml_nbytes(tokens_));
    if (ggml_graph_compute(graph_, &plan_) != GGML_STATUS_SUCCESS)
      throw std::runtime_error("ggml failed");
  }

  size_t reserved_bytes() const { return ggml_gallocr_get_buffer_size(allocator_.get(), 0); }

  std::vector<float> state() const {
    return {ggml_get_data_f32(state_), ggml_get_data_f32(state_) + ggml_nelements(state_)};
  }

 private:
  ggml_context_ptr context_;
  ggml_gallocr_ptr allocator_{ggml_gallocr_new(ggml_backend_cpu_buffer_type())};
  std::unique_ptr<ggml_threadpool, void (*)(ggml_threadpool*)> pool_{nullptr, ggml_threadpool_free};
  ggml_tensor* tokens_;
  ggml_tensor* state_;
  ggml_cgraph* graph_;
  ggml_cplan plan_;
  std::vector<uint8_t> work_;
};

// Relative, in RMS.
inline double distance(const std::vector<float>& found, const std::vector<float>& expected) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(found[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(error / size);
}

}  // namespace support
