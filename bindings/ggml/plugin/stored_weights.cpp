#include "stored_weights.h"

#include <algorithm>
#include <cstdio>
#include <numeric>

#include "../common/operands.h"
#include "host.h"
#include "library.h"

namespace lowbit_for_ggml {

using lowbit::defaults;

size_t StoredWeights::bytes_for(const ggml_tensor& tensor) {
  const Library& library = Library::get();
  // A query reads no bytes, so any address stands for them.
  const lowbit::Tensor rows = library.rows_of(tensor, &tensor);
  auto args = defaults<lowbit_prepack_args>();
  args.tensor = rows.get();
  auto plan = defaults<lowbit_plan>();
  lowbit::call(lowbit_prepack_query, library.context.get(), &args, &plan);
  return std::max<size_t>(plan.output_bytes, host.nbytes(&tensor));
}

void StoredWeights::write(const void* from, size_t offset, size_t size) {
  const size_t whole = host.nbytes(&tensor_);
  if (size < whole) {
    if (prepacked_ != nullptr) {
      std::vector<uint8_t> bytes(whole);
      read(bytes.data(), 0, whole);
      std::memcpy(tensor_.data, bytes.data(), whole);
      forget();
    }
    std::memcpy(static_cast<uint8_t*>(tensor_.data) + offset, from, size);
    return;
  }
  forget();
  const Library& library = Library::get();
  const lowbit::Tensor rows = library.rows_of(tensor_, from);
  auto args = defaults<lowbit_prepack_args>();
  args.tensor = rows.get();
  args.buffer = tensor_.data;
  args.buffer_bytes = bytes_for(tensor_);
  lowbit_tensor* prepacked = nullptr;
  lowbit::call(lowbit_prepack, library.context.get(), &args, &prepacked);
  prepacked_.reset(prepacked);
}

void StoredWeights::read(void* to, size_t offset, size_t size) const {
  if (prepacked_ == nullptr) {
    std::memcpy(to, static_cast<const uint8_t*>(tensor_.data) + offset, size);
    return;
  }
  const size_t row_bytes = tensor_.nb[1];
  const auto first = int64_t(offset / row_bytes);
  const auto count = int64_t((offset + size - 1) / row_bytes) + 1 - first;
  if (size == count * row_bytes) return unpack_rows(first, count, to);
  std::vector<uint8_t> rows(count * row_bytes);
  unpack_rows(first, count, rows.data());
  std::memcpy(to, rows.data() + offset % row_bytes, size);
}

void StoredWeights::forget() {
  prepacked_.reset();
  copy_ = std::vector<uint8_t>();
}

uint8_t* StoredWeights::unpacked_copy() {
  const std::lock_guard guard(copy_lock_);
  if (copy_.empty()) {
    std::fprintf(stderr, "lowbit: keeping a second copy of %s, for an operation of ggml's own\n",
                 tensor_.name);
    std::vector<uint8_t> bytes(host.nbytes(&tensor_));
    read(bytes.data(), 0, bytes.size());
    copy_ = std::move(bytes);
  }
  return copy_.data();
}

// A packed lookup gives rows byte for byte.
void StoredWeights::unpack_rows(int64_t first, int64_t count, void* to) const {
  const Library& library = Library::get();
  ggml_tensor part = tensor_;
  part.ne[1] = count;
  part.ne[2] = part.ne[3] = 1;
  const lowbit::Tensor out = library.rows_of(part, to);
  std::vector<int64_t> indices(count);
  std::iota(indices.begin(), indices.end(), first);
  auto args = defaults<lowbit_embedding_args>();
  args.table = prepacked_.get();
  args.indices = lowbit::list(indices);
  args.packed_out = out.get();
  lowbit::call(lowbit_embedding, library.context.get(), &args);
}

}  // namespace lowbit_for_ggml
