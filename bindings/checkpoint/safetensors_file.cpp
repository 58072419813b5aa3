#include "safetensors_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <lowbit/lowbit.hpp>

namespace lowbit_for_checkpoints {
namespace {

std::shared_ptr<const uint8_t> map_file(const std::filesystem::path& path, size_t bytes) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* start = file < 0 ? MAP_FAILED : mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file, 0);
  const int cause = errno;
  if (file >= 0) close(file);
  if (start == MAP_FAILED) refuse(path.string() + " cannot be read: " + std::strerror(cause));
  return {static_cast<const uint8_t*>(start), [=](const uint8_t*) { munmap(start, bytes); }};
}

}  // namespace

void refuse(const std::string& message, lowbit_status status) {
  lowbit_error error = {status, 0, -1, {}};
  std::snprintf(error.message, sizeof error.message, "%s", message.c_str());
  throw lowbit::Error(error);
}

std::vector<int64_t> sizes_in(const nlohmann::json& list) {
  std::vector<int64_t> sizes;
  for (const nlohmann::json& size : list.get_ref<const nlohmann::json::array_t&>()) {
    if (!size.is_number_unsigned() || size.get<uint64_t>() > INT64_MAX) {
      refuse("a tensor's offset or shape is impossible");
    }
    sizes.push_back(size);
  }
  return sizes;
}

int64_t rows_of(const std::vector<int64_t>& shape) {
  int64_t rows = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t factor = axis + 1 < shape.size() ? shape[axis] : 1;
    if (__builtin_mul_overflow(rows, factor, &rows)) {
      refuse("a tensor's shape is impossible");
    }
  }
  return rows;
}

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) {
  const std::string damaged = path.string() + " is truncated, or is not a safetensors file";
  const uint64_t size = std::filesystem::file_size(path);
  uint64_t header_bytes = 0;
  if (size < sizeof header_bytes) refuse(damaged);
  mapping_ = map_file(path, size);
  std::memcpy(&header_bytes, mapping_.get(), sizeof header_bytes);
  if (header_bytes > size - sizeof header_bytes) refuse(damaged);
  const uint8_t* text = mapping_.get() + sizeof header_bytes;
  const uint8_t* tensors = text + header_bytes;
  const uint64_t tensor_bytes = size - sizeof header_bytes - header_bytes;

  const auto header = nlohmann::json::parse(text, tensors, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) refuse(damaged);
  for (const auto& [name, said] : header.items()) {
    if (name == "__metadata__") {
      if (!said.is_null()) said.get_to(metadata);
      continue;
    }
    const std::vector<int64_t> offsets = sizes_in(said.at("data_offsets"));
    if (offsets.size() != 2) refuse(damaged);
    const uint64_t begin = offsets[0];
    const uint64_t end = offsets[1];
    if (begin > end || end > tensor_bytes) refuse(damaged);
    arrays[name] = {said.at("dtype"), sizes_in(said.at("shape")), tensors + begin, end - begin};
  }
}

}  // namespace lowbit_for_checkpoints
