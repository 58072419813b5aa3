#include "bench/ggml_peer.h"

#include <algorithm>
#include <stdexcept>

#include "tests/support/ggml_model.h"

namespace bench {
namespace {

ggml_type type_named(const std::string& name) {
  for (int type = 0; type < GGML_TYPE_COUNT; ++type) {
    const char* known = ggml_type_name(ggml_type(type));
    if (known != nullptr && name == known) return ggml_type(type);
  }
  throw std::runtime_error("ggml has no type " + name);
}

ggml_context_ptr make_context(size_t bytes, bool holds_data) {
  return ggml_context_ptr(ggml_init({bytes, nullptr, !holds_data}));
}

class GgmlPeer : public Peer {
 public:
  GgmlPeer(ggml_type type, const Weights& weights, size_t copies, bool repack)
      : type_(type), n_(weights.n), k_(weights.k), copies_(copies), dequantized_(n_ * k_) {
    std::vector<uint8_t> bytes(ggml_row_size(type, k_) * n_);
    ggml_quantize_chunk(type, weights.values.data(), bytes.data(), 0, n_, k_, nullptr);
    ggml_get_type_traits(type)->to_float(bytes.data(), dequantized_.data(), n_ * k_);
    if (repack) allocate(support::repack_buffer_type());
    if (!repack || !repacked()) allocate(ggml_backend_cpu_buffer_type());
    for (ggml_tensor* copy : copies_) ggml_backend_tensor_set(copy, bytes.data(), 0, bytes.size());
  }

  std::string name() const override {
    return std::string("ggml ") + ggml_type_name(type_) + (repacked() ? ", repacked" : "");
  }

  const std::vector<float>& dequantized() const override { return dequantized_; }

  void plan(const std::vector<float>& x, int64_t m, int threads) override {
    out_.assign(m * n_, 0);
    const size_t per_copy = ggml_graph_overhead() + ggml_tensor_overhead();
    graph_context_ = make_context((copies_.size() + 1) * per_copy + x.size() * sizeof(float), true);
    ggml_tensor* input = ggml_new_tensor_2d(graph_context_.get(), GGML_TYPE_F32, k_, m);
    std::copy_n(x.data(), m * k_, ggml_get_data_f32(input));

    // All the products share one output, as lowbit's do, so that it stays in cache for both.
    ggml_set_no_alloc(graph_context_.get(), true);
    graphs_.clear();
    for (ggml_tensor* copy : copies_) {
      ggml_tensor* product = ggml_mul_mat(graph_context_.get(), copy, input);
      product->data = out_.data();
      graphs_.push_back(ggml_new_graph(graph_context_.get()));
      ggml_build_forward_expand(graphs_.back(), product);
    }
    ggml_threadpool_params pool_params = ggml_threadpool_params_default(threads);
    pool_.reset(ggml_threadpool_new(&pool_params));
    plan_ = ggml_graph_plan(graphs_[0], threads, pool_.get());
    work_.resize(plan_.work_size);
    plan_.work_data = work_.data();
  }

  const float* multiply(size_t copy) override {
    if (ggml_graph_compute(graphs_[copy % graphs_.size()], &plan_) != GGML_STATUS_SUCCESS) {
      throw std::runtime_error("ggml could not compute the product");
    }
    return out_.data();
  }

 private:
  void allocate(ggml_backend_buffer_type_t buffer_type) {
    weight_context_ = make_context(copies_.size() * ggml_tensor_overhead(), false);
    for (auto& copy : copies_) copy = ggml_new_tensor_2d(weight_context_.get(), type_, k_, n_);
    weight_buffer_.reset(
        ggml_backend_alloc_ctx_tensors_from_buft(weight_context_.get(), buffer_type));
  }

  // The repack buffer attaches its kernels to a tensor only if it has some for that type and CPU.
  bool repacked() const { return copies_[0]->extra != nullptr; }

  const ggml_type type_;
  const int64_t n_;
  const int64_t k_;
  ggml_context_ptr weight_context_;
  ggml_backend_buffer_ptr weight_buffer_;
  std::vector<ggml_tensor*> copies_;
  std::vector<float> dequantized_;

  ggml_context_ptr graph_context_;
  std::vector<ggml_cgraph*> graphs_;
  std::unique_ptr<ggml_threadpool, void (*)(ggml_threadpool*)> pool_{nullptr, ggml_threadpool_free};
  ggml_cplan plan_{};
  std::vector<uint8_t> work_;
  std::vector<float> out_;
};

}  // namespace

std::unique_ptr<Peer> make_ggml_peer(const std::string& type, const Weights& weights, size_t copies,
                                     bool repack) {
  ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  ggml_cpu_init();
  if (ggml_cpu_has_avx2() == 0) throw std::runtime_error("this ggml was built without AVX2");
  return std::make_unique<GgmlPeer>(type_named(type), weights, copies, repack);
}

}  // namespace bench
