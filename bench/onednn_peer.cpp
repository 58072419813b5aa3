#include "bench/onednn_peer.h"

#include <omp.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>

#include "bench/timing.h"

namespace bench {
namespace {

using Type = dnnl::memory::data_type;
using Order = dnnl::memory::format_tag;

constexpr int64_t kGroup = 32;

class OneDnnPeer : public Peer {
 public:
  OneDnnPeer(const Weights& weights, size_t copies)
      : n_(weights.n),
        k_(weights.k),
        copies_(copies),
        by_column_(n_ * k_ / 2),
        by_row_(n_ * k_ / 2),
        scales_(n_ * k_ / kGroup),
        dequantized_(n_ * k_) {
    for (int64_t start = 0; start < n_ * k_; start += kGroup) {
      float scale = 0;
      for (int64_t i = start; i < start + kGroup; ++i) {
        scale = std::max(scale, std::abs(weights.values[i]) / 7);
      }
      scales_[start % k_ / kGroup * n_ + start / k_] = scale;
      for (int64_t i = start; i < start + kGroup; ++i) {
        const int code = int(std::rint(weights.values[i] / scale));
        const int64_t across = i % k_ * n_ + i / k_;
        by_column_[across / 2] |= uint8_t((code & 15) << (across % 2 * 4));
        by_row_[i / 2] |= uint8_t((code & 15) << (i % 2 * 4));
        dequantized_[i] = float(code) * scale;
      }
    }
  }

  std::string name() const override {
    const dnnl::version_t& version = *dnnl::version();
    return "oneDNN " + std::to_string(version.major) + "." + std::to_string(version.minor) + " " +
           implementation_;
  }

  const std::vector<float>& dequantized() const override { return dequantized_; }

  // It gets the fastest of the two plain layouts and the one it would pick, which may be blocked.
  void plan(const std::vector<float>& x, int64_t m, int threads) override {
    omp_set_num_threads(threads);
    std::map<double, Order> by_seconds;
    for (const Order order : {Order::ab, Order::ba, Order::any}) {
      plan_with(order, x, m);
      by_seconds[time_in_turns({[&](size_t call) { multiply(call); }}, 0)[0].median()] = order;
    }
    plan_with(by_seconds.begin()->second, x, m);
  }

  const float* multiply(size_t copy) override {
    product_.execute(stream_,
                     {{DNNL_ARG_SRC, x_},
                      {DNNL_ARG_WEIGHTS, weights_[copy % copies_]},
                      {DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, scale_copies_[copy % copies_]},
                      {DNNL_ARG_DST, out_}});
    stream_.wait();
    return static_cast<const float*>(out_.get_data_handle());
  }

 private:
  void plan_with(Order order, const std::vector<float>& x, int64_t m) {
    dnnl::primitive_attr attributes;
    attributes.set_scales(DNNL_ARG_WEIGHTS, 0b11, {kGroup, 1}, Type::f32);
    attributes.set_fpmath_mode(dnnl::fpmath_mode::strict, /*apply_to_int=*/true);
    const dnnl::matmul::primitive_desc product(engine_, {{m, k_}, Type::f32, Order::ab},
                                               {{k_, n_}, Type::s4, order},
                                               {{m, n_}, Type::f32, Order::ab}, attributes);
    implementation_ = product.impl_info_str();
    if (implementation_.starts_with("ref")) throw std::runtime_error("oneDNN has no fast kernel");
    product_ = dnnl::matmul(product);
    x_ = copy_of(product.src_desc(), x.data());
    out_ = dnnl::memory(product.dst_desc(), engine_);
    weights_.clear();
    scale_copies_.clear();
    dnnl::memory codes(product.weights_desc(), engine_);
    const bool is_by_row = order == Order::ba;
    dnnl::memory plain({{k_, n_}, Type::s4, is_by_row ? Order::ba : Order::ab}, engine_,
                       (is_by_row ? by_row_ : by_column_).data());
    if (plain.get_desc() == codes.get_desc()) {
      codes = plain;
    } else {
      dnnl::reorder(plain, codes).execute(stream_, plain, codes);
      stream_.wait();
    }
    for (size_t i = 0; i < copies_; ++i) {
      weights_.push_back(copy_of(product.weights_desc(), codes.get_data_handle()));
      scale_copies_.push_back(copy_of({{k_ / kGroup, n_}, Type::f32, Order::ab}, scales_.data()));
    }
  }

  dnnl::memory copy_of(const dnnl::memory::desc& layout, const void* bytes) const {
    dnnl::memory copy(layout, engine_);
    std::memcpy(copy.get_data_handle(), bytes, layout.get_size());
    return copy;
  }

  const int64_t n_;
  const int64_t k_;
  const size_t copies_;
  std::vector<uint8_t> by_column_;
  std::vector<uint8_t> by_row_;
  std::vector<float> scales_;
  std::vector<float> dequantized_;
  std::string implementation_;

  const dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  dnnl::matmul product_;
  dnnl::memory x_;
  dnnl::memory out_;
  std::vector<dnnl::memory> weights_;
  std::vector<dnnl::memory> scale_copies_;
};

}  // namespace

std::unique_ptr<Peer> make_onednn_peer(const Weights& weights, size_t copies) {
  return std::make_unique<OneDnnPeer>(weights, copies);
}

}  // namespace bench
