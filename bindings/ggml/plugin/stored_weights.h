// One tensor in lowbit's buffer. Its memory holds it prepacked. A second copy is made only if one
// of ggml's operators reads it.
#pragma once

#include <ggml.h>

#include <lowbit/lowbit.hpp>
#include <mutex>
#include <vector>

namespace lowbit_for_ggml {

class StoredWeights {
 public:
  // How much memory the tensor needs. Library::reads() must hold for it.
  static size_t bytes_for(const ggml_tensor& tensor);

  explicit StoredWeights(const ggml_tensor& tensor) : tensor_(tensor) {}

  // Null until the tensor is written whole. Till then its memory has ggml's layout.
  const lowbit_tensor* prepacked() const { return prepacked_.get(); }

  // Offsets and bytes are those of ggml's layout. Writing a part undoes the prepacking.
  void write(const void* from, size_t offset, size_t size);
  void read(void* to, size_t offset, size_t size) const;

  // For when the memory has been overwritten.
  void forget();

  // For an operation of ggml's own: a second copy, in ggml's layout, which is made once and kept.
  uint8_t* unpacked_copy();

 private:
  void unpack_rows(int64_t first, int64_t count, void* to) const;

  const ggml_tensor tensor_;
  std::unique_ptr<lowbit_tensor, void (*)(lowbit_tensor*)> prepacked_{nullptr,
                                                                      lowbit_tensor_destroy};
  std::mutex copy_lock_;
  std::vector<uint8_t> copy_;
};

}  // namespace lowbit_for_ggml
