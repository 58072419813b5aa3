#include "buffer.h"

#include <cstdio>
#include <cstdlib>
#include <map>

#include "../common/operands.h"
#include "host.h"
#include "library.h"
#include "pages.h"

namespace lowbit_for_ggml {
namespace {

struct Buffer {
  std::unique_ptr<void, void (*)(void*)> memory;
  std::map<const void*, StoredWeights> weights;  // by their address
};

Buffer& own(ggml_backend_buffer_t buffer) { return *static_cast<Buffer*>(buffer->context); }

// ggml gives reads and writes no way to fail, and to go on would give wrong results.
template <class Body>
auto or_abort(const ggml_tensor* tensor, Body body) {
  try {
    return body();
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "lowbit: %s: %s\n", tensor->name, failure.what());
    std::abort();
  }
}

ggml_status init_tensor(ggml_backend_buffer_t buffer, ggml_tensor* tensor) {
  if (tensor->view_src != nullptr) return GGML_STATUS_SUCCESS;
  auto& weights = own(buffer).weights;
  weights.erase(tensor->data);
  if (!can_be_prepacked(*tensor)) return GGML_STATUS_SUCCESS;
  tensor->extra =
      or_abort(tensor, [&] { return &weights.try_emplace(tensor->data, *tensor).first->second; });
  return GGML_STATUS_SUCCESS;
}

void set_tensor(ggml_backend_buffer_t /*buffer*/, ggml_tensor* tensor, const void* from,
                size_t offset, size_t size) {
  StoredWeights* weights = stored_weights_of(*tensor);
  if (weights == nullptr) {
    std::memcpy(static_cast<char*>(tensor->data) + offset, from, size);
    return;
  }
  or_abort(tensor, [&] {
    weights->write(from, tensor->view_offs + offset, size);
    release_if_mapped(from, size);
  });
}

void get_tensor(ggml_backend_buffer_t /*buffer*/, const ggml_tensor* tensor, void* to,
                size_t offset, size_t size) {
  const StoredWeights* weights = stored_weights_of(*tensor);
  if (weights == nullptr) {
    std::memcpy(to, static_cast<const char*>(tensor->data) + offset, size);
    return;
  }
  or_abort(tensor, [&] { weights->read(to, tensor->view_offs + offset, size); });
}

void memset_tensor(ggml_backend_buffer_t buffer, ggml_tensor* tensor, uint8_t value, size_t offset,
                   size_t size) {
  const auto bytes = or_abort(tensor, [&] { return std::vector<uint8_t>(size, value); });
  set_tensor(buffer, tensor, bytes.data(), offset, size);
}

void clear(ggml_backend_buffer_t buffer, uint8_t value) {
  std::memset(own(buffer).memory.get(), value, buffer->size);
  for (auto& [address, weights] : own(buffer).weights) weights.forget();
}

ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t bytes) {
  std::unique_ptr<void, void (*)(void*)> memory(allocate_weights(bytes), std::free);
  if (memory == nullptr) return nullptr;
  ggml_backend_buffer_i functions = {};
  functions.free_buffer = [](ggml_backend_buffer_t buffer) { delete &own(buffer); };
  functions.get_base = [](ggml_backend_buffer_t buffer) { return own(buffer).memory.get(); };
  functions.init_tensor = init_tensor;
  functions.memset_tensor = memset_tensor;
  functions.set_tensor = set_tensor;
  functions.get_tensor = get_tensor;
  functions.clear = clear;
  return host.backend_buffer_init(type, functions, new Buffer{std::move(memory), {}}, bytes);
}

size_t get_alloc_size(ggml_backend_buffer_type_t /*type*/, const ggml_tensor* tensor) {
  if (!can_be_prepacked(*tensor)) return host.nbytes(tensor);
  return or_abort(tensor, [&] { return StoredWeights::bytes_for(*tensor); });
}

const ggml_tensor* owner_of(const ggml_tensor* tensor) {
  return tensor->view_src != nullptr ? tensor->view_src : tensor;
}

}  // namespace

ggml_backend_buffer_type_t weights_buffer_type() {
  static ggml_backend_buffer_type type = [] {
    ggml_backend_buffer_type made = {};
    made.iface.get_name = [](ggml_backend_buffer_type_t) { return "LOWBIT"; };
    made.iface.alloc_buffer = alloc_buffer;
    made.iface.get_alignment = [](ggml_backend_buffer_type_t) { return size_t{64}; };
    made.iface.get_alloc_size = get_alloc_size;
    made.device = host.backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    return made;
  }();
  return &type;
}

bool is_in_weights_buffer(const ggml_tensor& tensor) {
  const ggml_backend_buffer* buffer = owner_of(&tensor)->buffer;
  return buffer != nullptr && buffer->buft == weights_buffer_type();
}

bool can_be_prepacked(const ggml_tensor& tensor) {
  const ggml_tensor& owner = *owner_of(&tensor);
  return Library::get().reads(owner) && host.nbytes(&owner) > 0 &&
         owner.nb[1] == host.row_size(owner.type, owner.ne[0]) &&
         host.nbytes(&owner) == row_count(owner) * owner.nb[1];
}

StoredWeights* stored_weights_of(const ggml_tensor& tensor) {
  return is_in_weights_buffer(tensor) ? static_cast<StoredWeights*>(owner_of(&tensor)->extra)
                                      : nullptr;
}

}  // namespace lowbit_for_ggml
