// Handles: contexts, formats and tensors.
#include <array>

#include "tests/abi/catch.h"

namespace support {
namespace {

std::string canonical(const std::string& name) {
  return lowbit_format_name(make_format(name).get());
}

TEST_CASE("the library says what it is") {
  CHECK(lowbit_version() == std::to_string(LOWBIT_VERSION_MAJOR) + "." +
                                std::to_string(LOWBIT_VERSION_MINOR) + "." +
                                std::to_string(LOWBIT_VERSION_PATCH));
  CHECK(std::string(lowbit_status_name(LOWBIT_OUT_OF_RANGE)) == "LOWBIT_OUT_OF_RANGE");
  CHECK(std::string(lowbit_status_name(-5)) == "unknown status");
}

TEST_CASE("NULL handles are harmless where nothing can fail") {
  lowbit_context_destroy(nullptr);
  lowbit_format_destroy(nullptr);
  lowbit_tensor_destroy(nullptr);
  CHECK(lowbit_context_threads(nullptr) == 0);
  CHECK(lowbit_context_kernel_name(nullptr, 0) == nullptr);
  CHECK(lowbit_format_name(nullptr) == nullptr);
  CHECK(lowbit_tensor_format(nullptr) == nullptr);
  CHECK(lowbit_tensor_rows(nullptr) == -1);
}

TEST_CASE("a context takes its settings, and refuses what it cannot give") {
  CHECK(lowbit_context_threads(make_context(3).get()) == 3);
  const Context scalar = make_context(1, "scalar");
  CHECK(std::string(lowbit_context_kernel_name(scalar.get(), 0)) == "quantize.reference");
  CHECK(lowbit_context_kernel_name(scalar.get(), 1000) == nullptr);

  lowbit_context* context = nullptr;
  auto desc = sized<lowbit_context_desc>();
  desc.max_isa = "mmx";
  invalid("\"mmx\"", lowbit_context_create, &desc, &context);
  desc.threads = -1;
  invalid("threads is -1", lowbit_context_create, &desc, &context);
  desc = sized<lowbit_context_desc>();
  desc.device = LOWBIT_DEVICE_CUDA;
  desc.module_path = "no-such-folder";
  refused(LOWBIT_DEVICE_UNAVAILABLE, "liblowbit_cuda.", lowbit_context_create, &desc, &context);
  int32_t count = 5;
  refused(LOWBIT_DEVICE_UNAVAILABLE, "cuda is unavailable", lowbit_device_count, &desc, &count);
  CHECK(count == 0);
  invalid("context is NULL", lowbit_context_create, nullptr, nullptr);
  CHECK(context == nullptr);
}

TEST_CASE("the device helpers serve the CPU too") {
  const Context context = make_context();
  void* memory = nullptr;
  must(lowbit_alloc, context.get(), 4, &memory);
  CHECK(reinterpret_cast<uintptr_t>(memory) % 256 == 0);
  must(lowbit_copy, context.get(), memory, "abc", 4, nullptr);
  CHECK(std::string(static_cast<char*>(memory)) == "abc");
  invalid("to overlaps from", lowbit_copy, context.get(), memory, memory, 4, nullptr);
  invalid("no streams", lowbit_synchronize, context.get(), memory);
  lowbit_free(context.get(), memory);
  refused(LOWBIT_OUT_OF_MEMORY, "no memory", lowbit_alloc, context.get(), UINT64_MAX, &memory);
  CHECK(memory == nullptr);
}

TEST_CASE("names resolve their defaults, and survive a round trip through a descriptor") {
  const std::pair<const char*, const char*> names[] = {
      {"int4", "int4:group=128,zeros=no,scale=f16"},
      {" INT3 : Scale = BF16,\tgroup=ROW ", "int3:group=row,zeros=no,scale=bf16"},
      {"torchao", "torchao:bits=4,group=row,zeros=yes"},
      {"fbgemm", "fbgemm:bits=4,params=back,align=1,code_align=1,scale=f16"},
      {"fbgemm:bits=8", "fbgemm:bits=8,params=back,align=1,code_align=1,scale=f32"},
      {"fbgemm:bits=8,params=front", "fbgemm:bits=8,params=front,align=1,code_align=1,scale=f16"},
      {"deepspeed:axis=0", "deepspeed:bits=8,group=64,axis=0,scale=f16"},
      {"mx4", "mx4:group=32"},
      {"Q4_K", "q4_k"},
      {"nvfp4", "nvfp4:swizzled=no"},
      {"executorch", "executorch:bits=8,group=row,zeros=no,scale=f32,signed=yes"},
      {"fp8_e5m2:group=128X128", "fp8_e5m2:group=128x128"},
      {"fp8_e4m3fnuz", "fp8_e4m3fnuz:group=row"}};
  for (const auto& [name, expected] : names) {
    CHECK(canonical(name) == expected);
    CHECK(canonical(expected) == expected);
    auto desc = sized<lowbit_format_desc>();
    must(lowbit_format_describe, make_format(name).get(), &desc);
    lowbit_format* format = nullptr;
    must(lowbit_format_create, &desc, &format);
    CHECK(std::string(lowbit_format_name(format)) == expected);
    lowbit_format_destroy(format);
  }
}

TEST_CASE("a bad name is refused with its cause") {
  const std::pair<std::string, const char*> names[] = {
      {"", "unknown format"},
      {"int9", "unknown format \"int9\""},
      {"int4:grup=32", "unknown key \"grup\"; int takes group, zeros, scale"},
      {"int4:bits=4", "unknown key"},
      {"int4:", "key=value"},
      {"int4:group=32,", "key=value"},
      {"int4:group=32,group=64", "twice"},
      {"int4:group=0", "group=0"},
      {"int4:group=-1", "group=-1"},
      {"int4:group=32x", "group=32x"},
      {"int4:group=99999999999999999999", "group=9999"},
      {"int4:zeros=maybe", "expected no, yes"},
      {"torchao:bits=9", "bits=9"},
      {"torchao:bits=36", "bits=36"},
      {"fbgemm:bits=3", "bits=3"},
      {"fbgemm:scale=bf16", "scale=bf16"},
      {"fbgemm:code_align=2", "code_align=2"},
      {"deepspeed:axis=2", "axis=2"},
      {"mx4:group=7", "even"},
      {"mx4:group=row", "group=row"},
      {"fp8_e4m3:group=64", "row, tensor, 128 or 128x128"},
      {"int4:group=tensor", "only FP8"},
      {"executorch:bits=4,signed=no", "only 8 bits"},
      {"q4_0:group=32", "takes no keys"},
      {std::string(300, 'a'), "longer than 255"}};
  lowbit_format* format = nullptr;
  for (const auto& [name, cause] : names)
    invalid(cause, lowbit_format_parse, name.c_str(), &format);
  invalid("name is NULL", lowbit_format_parse, nullptr, &format);

  auto desc = sized<lowbit_format_desc>();
  invalid("scheme is 0", lowbit_format_create, &desc, &format);
  desc.scheme = LOWBIT_SCHEME_INT;
  invalid("bits=0", lowbit_format_create, &desc, &format);
  desc.bits = 4;
  desc.row_align = 16;
  invalid("align=16", lowbit_format_create, &desc, &format);
  CHECK(format == nullptr);
}

TEST_CASE("planes have upstream's sizes") {
  using Sizes = std::array<uint64_t, 3>;
  const auto sizes = [](const char* name, int64_t rows, int64_t cols) {
    Sizes bytes = {};
    for (int32_t role = 1; role <= 3; ++role) {
      lowbit_dense layout;
      must(lowbit_format_plane, make_format(name).get(), role, rows, cols, &layout);
      bytes.at(role - 1) = layout.bytes;
    }
    return bytes;
  };
  CHECK(sizes("int3:group=32,zeros=yes", 2, 33) == Sizes{26, 8, 4});
  CHECK(sizes("torchao:bits=5,group=32", 2, 64) == Sizes{80, 16, 4});
  CHECK(sizes("fp8_e4m3:group=128x128", 129, 257) == Sizes{33153, 24, 0});
  CHECK(sizes("fp8_e4m3:group=tensor", 0, 5) == Sizes{0, 4, 0});
  CHECK(sizes("nvfp4:swizzled=yes", 131, 16) == Sizes{1048, 1024, 0});
  CHECK(sizes("q6_k", 2, 512) == Sizes{840, 0, 0});
  CHECK(sizes("mx4", 2, 33) == Sizes{68, 0, 0});
  CHECK(sizes("fbgemm:bits=8,code_align=4", 2, 5) == Sizes{32, 0, 0});
  CHECK(sizes("fbgemm:params=front,align=16", 2, 72) == Sizes{96, 0, 0});
  CHECK(sizes("deepspeed:bits=4,group=16,axis=0", 32, 40) == Sizes{640, 160, 160});
  CHECK(sizes("fp8_e5m2", 3, 5) == Sizes{15, 12, 0});

  const auto cannot_hold = [](const char* cause, const char* name, int64_t rows, int64_t cols) {
    lowbit_dense layout;
    invalid(cause, lowbit_format_plane, make_format(name).get(), 1, rows, cols, &layout);
  };
  cannot_hold("blocks of 32", "torchao", 1, 33);
  cannot_hold("divide the columns", "torchao:group=64", 1, 96);
  cannot_hold("divide the columns", "deepspeed", 1, 96);
  cannot_hold("divide the rows", "deepspeed:axis=0", 1, 64);
  cannot_hold("even number", "deepspeed:bits=4,group=3", 1, 3);
  cannot_hold("negative", "int4", -1, 8);
  cannot_hold("overflow", "int4", INT64_MAX, 2);
  cannot_hold("overflow", "int8", 0, INT64_MAX);
  cannot_hold("overflow", "fbgemm:align=4096", int64_t{1} << 55, 0);
}

TEST_CASE("a tensor's planes are checked") {
  Quantized q("int4:group=32", 4, 64);
  CHECK(lowbit_tensor_rows(q.handle.get()) == 4);
  CHECK(lowbit_tensor_cols(q.handle.get()) == 64);
  CHECK(lowbit_format_name(lowbit_tensor_format(q.handle.get())) == canonical("int4:group=32"));

  lowbit_tensor* tensor = nullptr;
  lowbit_tensor_desc desc = q.desc();
  lowbit_plane& scales = q.planes[1];
  const auto refuses = [&](const char* cause, lowbit_status status = LOWBIT_INVALID_ARGUMENT) {
    refused(status, cause, lowbit_tensor_create, &desc, &tensor);
  };
  SECTION("short") {
    --scales.bytes;
    refuses("scales has 15 bytes, but needs 16", LOWBIT_BUFFER_TOO_SMALL);
  }
  SECTION("null") {
    scales.data = nullptr;
    refuses("scales is NULL");
  }
  SECTION("strides") {
    for (const int64_t stride : {3, -4}) {
      scales.row_stride = stride;
      refuses("row_stride");
    }
    scales.row_stride = INT64_MAX / 2;
    refuses("overflows");
  }
  SECTION("roles") {
    scales.role = LOWBIT_PLANE_ZEROS;
    refuses("has no zeros plane");
    scales.role = LOWBIT_PLANE_DATA;
    refuses("given twice");
    scales.role = 9;
    refuses("role is 9");
    desc.plane_count = 1;
    refuses("needs a scales plane");
    desc.planes = nullptr;
    refuses("desc.planes is NULL");
  }
  CHECK(tensor == nullptr);
}

TEST_CASE("handles may lie in the caller's memory, at any alignment") {
  constexpr uint64_t kBytes = LOWBIT_HANDLE_BYTES;
  const Quantized q("int4:group=32", 4, 64);
  auto int4 = sized<lowbit_format_desc>();
  int4.scheme = LOWBIT_SCHEME_INT;
  int4.bits = 4;
  int4.group_size = 32;
  lowbit_tensor_desc desc = q.desc();
  const lowbit_format* format = nullptr;
  const lowbit_tensor* tensor = nullptr;

  for (size_t offset = 1; offset <= 16; ++offset) {
    std::vector<uint8_t> for_format(offset + kBytes, 0xFF);
    std::vector<uint8_t> for_tensor(offset + kBytes, 0xFF);
    must(lowbit_format_parse_in, "NVFP4", &for_format[offset], kBytes, &format);
    CHECK(lowbit_format_name(format) == canonical("nvfp4"));
    must(lowbit_format_create_in, &int4, &for_format[offset], kBytes, &desc.format);
    must(lowbit_tensor_create_in, &desc, &for_tensor[offset], kBytes, &tensor);
    for_format.assign(for_format.size(), 0);  // the tensor has its own copy
    CHECK(lowbit_format_name(lowbit_tensor_format(tensor)) == canonical("int4:group=32"));
    CHECK(lowbit_tensor_cols(tensor) == 64);
    CHECK(for_tensor[offset - 1] == 0xFF);
  }

  uint8_t storage[kBytes];
  desc = q.desc();
  const char* cause = "storage has 1023 bytes, but needs 1024";
  const lowbit_status status = LOWBIT_BUFFER_TOO_SMALL;
  refused(status, cause, lowbit_format_create_in, &int4, storage, kBytes - 1, &format);
  refused(status, cause, lowbit_format_parse_in, "int4", storage, kBytes - 1, &format);
  refused(status, cause, lowbit_tensor_create_in, &desc, storage, kBytes - 1, &tensor);
  invalid("storage is NULL", lowbit_tensor_create_in, &desc, nullptr, kBytes, &tensor);
  invalid("unknown format \"int9\"", lowbit_format_parse_in, "int9", storage, kBytes, &format);
  CHECK(format == nullptr);
  CHECK(tensor == nullptr);
}

}  // namespace
}  // namespace support
