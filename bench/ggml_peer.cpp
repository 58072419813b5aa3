#include "bench/ggml_peer.h"

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <ggml.h>

#include <algorithm>
#include <stdexcept>

namespace bench {
namespace {

ggml_type type_named(const std::string& name) {
  for (int type = 0; type < GGML_TYPE_COUNT; ++type) {
    const char* known = ggml_type_name(ggml_type(type));
    if (known != nullptr && name == known) return ggml_type(type);
  }
  throw std::runtime_error("ggml has no type " + name);
}

ggml_backend_buffer_type_t repack_buffer_type() {
  ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
  const auto extra_types = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
      ggml_backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts"));
  for (auto* type = extra_types(ggml_backend_reg_dev_get(cpu, 0)); *type != nullptr; ++type) {
    if (std::string(ggml_backend_buft_name(*type)) == "CPU_REPACK") return *type;
  }
  throw std::runtime_error("this ggml was built without its repacked kernels");
}

ggml_context_ptr make_context(size_t bytes, bool holds_data) {
  return ggml_context_ptr(ggml_init({bytes, nullptr, !holds_data}));
}

}  // namespace

struct GgmlWeights::State {
  ggml_context_ptr weight_context;
  ggml_backend_buffer_ptr weight_buffer;
  std::vector<ggml_tensor*> copies;
  std::vector<float> dequantized;

  ggml_context_ptr graph_context;
  std::vector<ggml_cgraph*> graphs;
  std::unique_ptr<ggml_threadpool, void (*)(ggml_threadpool*)> pool{nullptr, ggml_threadpool_free};
  ggml_cplan plan{};
  std::vector<uint8_t> work;
  std::vector<float> out;

  void allocate(ggml_type type, int64_t n, int64_t k, size_t count,
                ggml_backend_buffer_type_t buffer_type) {
    weight_context = make_context(count * ggml_tensor_overhead(), false);
    copies.resize(count);
    for (auto& copy : copies) copy = ggml_new_tensor_2d(weight_context.get(), type, k, n);
    weight_buffer.reset(
        ggml_backend_alloc_ctx_tensors_from_buft(weight_context.get(), buffer_type));
  }
};

GgmlWeights::GgmlWeights(const std::string& type_name, const std::vector<float>& weights, int64_t n,
                         int64_t k, size_t copies, bool repack)
    : state_(std::make_unique<State>()) {
  ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  ggml_cpu_init();
  if (ggml_cpu_has_avx2() == 0) throw std::runtime_error("this ggml was built without AVX2");
  const ggml_type type = type_named(type_name);
  std::vector<uint8_t> bytes(ggml_row_size(type, k) * n);
  ggml_quantize_chunk(type, weights.data(), bytes.data(), 0, n, k, nullptr);
  state_->dequantized.resize(weights.size());
  ggml_get_type_traits(type)->to_float(bytes.data(), state_->dequantized.data(), n * k);

  if (repack) state_->allocate(type, n, k, copies, repack_buffer_type());
  if (!repack || !repacked()) state_->allocate(type, n, k, copies, ggml_backend_cpu_buffer_type());
  for (ggml_tensor* copy : state_->copies) {
    ggml_backend_tensor_set(copy, bytes.data(), 0, bytes.size());
  }
}

GgmlWeights::~GgmlWeights() = default;

// The repack buffer attaches its kernels to a tensor only if it has some for that type and CPU.
bool GgmlWeights::repacked() const { return state_->copies[0]->extra != nullptr; }

const std::vector<float>& GgmlWeights::dequantized() const { return state_->dequantized; }

void GgmlWeights::plan(const std::vector<float>& x, int64_t m, int threads) {
  State& s = *state_;
  const int64_t k = s.copies[0]->ne[0];
  s.out.assign(m * s.copies[0]->ne[1], 0);
  const size_t per_copy = ggml_graph_overhead() + ggml_tensor_overhead();
  s.graph_context = make_context((s.copies.size() + 1) * per_copy + x.size() * sizeof(float), true);
  ggml_tensor* input = ggml_new_tensor_2d(s.graph_context.get(), GGML_TYPE_F32, k, m);
  std::copy_n(x.data(), m * k, ggml_get_data_f32(input));

  // All the products share one output, as lowbit's do, so that it stays in cache for both.
  ggml_set_no_alloc(s.graph_context.get(), true);
  s.graphs.clear();
  for (ggml_tensor* copy : s.copies) {
    ggml_tensor* product = ggml_mul_mat(s.graph_context.get(), copy, input);
    product->data = s.out.data();
    s.graphs.push_back(ggml_new_graph(s.graph_context.get()));
    ggml_build_forward_expand(s.graphs.back(), product);
  }
  ggml_threadpool_params pool_params = ggml_threadpool_params_default(threads);
  s.pool.reset(ggml_threadpool_new(&pool_params));
  s.plan = ggml_graph_plan(s.graphs[0], threads, s.pool.get());
  s.work.resize(s.plan.work_size);
  s.plan.work_data = s.work.data();
}

const float* GgmlWeights::multiply(size_t copy) {
  State& s = *state_;
  if (ggml_graph_compute(s.graphs[copy % s.graphs.size()], &s.plan) != GGML_STATUS_SUCCESS) {
    throw std::runtime_error("ggml could not compute the product");
  }
  return s.out.data();
}

std::string GgmlWeights::version() { return ggml_version(); }

}  // namespace bench
