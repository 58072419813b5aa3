// Any text as a checkpoint's header, as an index of shards, and as a whole file.
#include <filesystem>
#include <fstream>

#include "lowbit/checkpoint.h"
#include "tests/fuzz/check.h"
#include "tests/support/operands.h"

namespace support {
namespace {

// ASan does not watch a mapped file, so a read outside the tensors shows as another byte.
constexpr char kTensorByte = 0x3C;
constexpr size_t kTensorBytes = 256;
constexpr int64_t kMostValues = 8 * kTensorBytes;

void check_array(const lowbit_dense& array) {
  require(array.bytes <= kTensorBytes, "an array fits the file");
  const std::string_view bytes(static_cast<const char*>(array.data), array.bytes);
  require(bytes.find_first_not_of(kTensorByte) == std::string_view::npos,
          "an array lies among the tensors");
}

void check_tensor(const lowbit_tensor* tensor) {
  static const Context context = make_context(1);
  const int64_t rows = lowbit_tensor_rows(tensor);
  const int64_t cols = lowbit_tensor_cols(tensor);
  if (rows == 0 || cols == 0) return;
  require(rows * cols <= kMostValues, "a tensor fits the file");
  const Plain values(LOWBIT_F32, rows, cols);
  const lowbit_dequantize_args args = {sizeof args, tensor, values.dense(), nullptr};
  must(lowbit_dequantize, context.get(), &args);
}

void read_all(const std::filesystem::path& path, bool has_known_bytes) {
  lowbit_checkpoint* checkpoint = nullptr;
  if (!succeeds(lowbit_checkpoint_open, path.c_str(), &checkpoint)) return;
  for (int64_t i = 0; const char* name = lowbit_checkpoint_tensor_name(checkpoint, i); ++i) {
    lowbit_dense array = {};
    const lowbit_tensor* tensor = nullptr;
    const bool is_array = succeeds(lowbit_checkpoint_dense, checkpoint, name, &array);
    const bool is_tensor = succeeds(lowbit_checkpoint_tensor, checkpoint, name, &tensor);
    if (is_array && has_known_bytes) check_array(array);
    if (is_tensor && has_known_bytes) check_tensor(tensor);
  }
  lowbit_checkpoint_close(checkpoint);
}

std::filesystem::path written(const char* name, const std::string& content) {
  std::filesystem::remove(name);  // truncating it would wait for the disk
  std::ofstream(name, std::ios::binary) << content;
  return name;
}

std::string file_with_header(const std::string& header) {
  std::string length(sizeof(uint64_t), 0);
  lowbit::store(reinterpret_cast<uint8_t*>(length.data()), uint64_t(header.size()));
  return length + header + std::string(kTensorBytes, kTensorByte);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT(*-naming)
  static const auto shard = written(
      "shard", file_with_header(R"({"a":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}})"));
  const std::string text(data, data + size);
  read_all(written("input.safetensors", file_with_header(text)), /*has_known_bytes=*/true);
  read_all(written("input.safetensors", text), /*has_known_bytes=*/false);
  // With no slash, an index can name only files of this folder.
  if (text.find_first_of("/\\") == std::string::npos) {
    read_all(written("input.json", text), /*has_known_bytes=*/false);
  }
  return 0;
}

}  // namespace support
