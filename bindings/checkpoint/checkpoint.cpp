#include "lowbit/checkpoint.h"

#include <fstream>
#include <lowbit/lowbit.hpp>
#include <set>

#include "safetensors_file.h"

using namespace lowbit_for_checkpoints;
using nlohmann::json;
using std::filesystem::path;

struct lowbit_checkpoint {
  std::vector<SafetensorsFile> files;
  std::map<std::string, Array> arrays;  // but for those that are planes
  std::map<std::string, std::unique_ptr<lowbit_tensor, void (*)(lowbit_tensor*)>> tensors;
  std::vector<std::string> names;
};

namespace {

template <class Body>
lowbit_status guarded(lowbit_error* error, Body body) {
  lowbit_error failure = {LOWBIT_INVALID_ARGUMENT, 0, -1, {}};
  const auto say = [&](const char* opening, const std::exception& cause) {
    std::snprintf(failure.message, sizeof failure.message, "checkpoint: %s%s", opening,
                  cause.what());
  };
  try {
    body();
    return LOWBIT_OK;
  } catch (const lowbit::Error& refusal) {
    failure.status = refusal.status;
    say("", refusal);
  } catch (const json::exception& refusal) {
    say("a header or an index is damaged: ", refusal);
  } catch (const std::bad_alloc& refusal) {
    failure.status = LOWBIT_OUT_OF_MEMORY;
    say("", refusal);
  } catch (const std::exception& refusal) {
    say("", refusal);
  }
  if (error != nullptr) *error = failure;
  return failure.status;
}

void add_file(lowbit_checkpoint& checkpoint, const path& file) {
  for (const auto& [name, array] : checkpoint.files.emplace_back(file).arrays) {
    if (!checkpoint.arrays.emplace(name, array).second) refuse(name + " is in two shards");
  }
}

void add_shards(lowbit_checkpoint& checkpoint, const path& index) {
  std::ifstream text(index);
  if (!text) refuse(index.string() + " cannot be read");
  const std::map<std::string, std::string> places = json::parse(text).at("weight_map");
  std::set<std::string> added;
  for (const auto& [name, file] : places) {
    if (added.insert(file).second) add_file(checkpoint, index.parent_path() / file);
  }
  for (const auto& [name, file] : places) {
    if (!checkpoint.arrays.contains(name)) refuse(name + " is in the index, but in no shard");
  }
}

void add_tensor(lowbit_checkpoint& checkpoint, const std::string& name, const json& said) {
  std::vector<int64_t> shape = sizes_in(said.at("shape"));
  const bool is_transposed = said.value("transposed", false);
  if (shape.size() < (is_transposed ? 2U : 1U)) refuse(name + " has too few axes");
  if (is_transposed) std::swap(shape[shape.size() - 2], shape.back());
  const lowbit::Format format(said.at("format").get<std::string>().c_str());

  std::vector<lowbit_plane> planes;
  int32_t role = LOWBIT_PLANE_DATA;
  for (const char* ending : {"/data", "/scales", "/zeros", "/tensor_scale"}) {
    if (const auto plane = checkpoint.arrays.extract(name + ending)) {
      const Array& array = plane.mapped();
      if (array.bytes != format.plane(role, rows_of(shape), shape.back()).bytes) {
        refuse(plane.key() + " has the wrong size for " + format.name());
      }
      planes.push_back({const_cast<uint8_t*>(array.data), array.bytes, 0, role, 0});
    }
    ++role;
  }
  if (planes.empty())
    refuse(name + " is missing; if the file is one of several shards, name their folder");
  auto desc = lowbit::defaults<lowbit_tensor_desc>();
  desc.format = format.get();
  desc.rows = rows_of(shape);
  desc.cols = shape.back();
  desc.planes = planes.data();
  desc.plane_count = int32_t(planes.size());
  desc.read_only = 1;
  auto& owner = checkpoint.tensors.try_emplace(name, nullptr, lowbit_tensor_destroy).first->second;
  lowbit_tensor* tensor = nullptr;
  lowbit::call(lowbit_tensor_create, &desc, &tensor);
  owner.reset(tensor);
}

// Shards may each list every tensor, or only their own.
void add_tensors(lowbit_checkpoint& checkpoint, const SafetensorsFile& file) {
  const auto listed = file.metadata.find("lowbit.tensors");
  if (listed == file.metadata.end()) return;
  const auto said = file.metadata.find("lowbit.version");
  const std::string version = said != file.metadata.end() ? said->second : "none";
  if (version != "1" && version != "2") {
    refuse("the file has version " + version + ", but this release reads 1 and 2",
           LOWBIT_UNSUPPORTED);
  }
  const json tensors = json::parse(listed->second);
  for (const auto& [name, description] : tensors.items()) {
    if (!checkpoint.tensors.contains(name)) add_tensor(checkpoint, name, description);
  }
}

void check_arguments(const lowbit_checkpoint* checkpoint, const char* name, const void* result) {
  if (checkpoint == nullptr || name == nullptr || result == nullptr) refuse("an argument is NULL");
}

[[noreturn]] void refuse_name(const lowbit_checkpoint& checkpoint, const std::string& name) {
  if (checkpoint.tensors.contains(name))
    refuse(name + " is quantized; use lowbit_checkpoint_tensor");
  if (checkpoint.arrays.contains(name))
    refuse(name + " is not quantized; use lowbit_checkpoint_dense");
  if (checkpoint.tensors.contains(name + "/permuted")) {
    refuse(name + " has its inputs in another order; use its /permuted and /column_order");
  }
  refuse("there is no tensor named " + name);
}

lowbit_dense dense_of(const std::string& name, const Array& array) {
  static const std::map<std::string, std::pair<int32_t, int64_t>> types = {
      {"F32", {LOWBIT_F32, 4}}, {"F16", {LOWBIT_F16, 2}}, {"BF16", {LOWBIT_BF16, 2}},
      {"I32", {LOWBIT_I32, 4}}, {"I64", {LOWBIT_I64, 8}}, {"U8", {LOWBIT_U8, 1}},
      {"I8", {LOWBIT_I8, 1}}};
  const auto type = types.find(array.type);
  if (type == types.end()) refuse(name + " is of type " + array.type, LOWBIT_UNSUPPORTED);
  const auto [dtype, element_bytes] = type->second;
  const int64_t rows = rows_of(array.shape);
  const int64_t cols = array.shape.empty() ? 1 : array.shape.back();
  if (uint64_t(rows_of({rows, cols, element_bytes, 1})) != array.bytes) {
    refuse(name + " has the wrong size for its shape");
  }
  return {const_cast<uint8_t*>(array.data), array.bytes, rows, cols, 0, dtype, 0};
}

}  // namespace

lowbit_status lowbit_checkpoint_open(const char* location, lowbit_checkpoint** checkpoint,
                                     lowbit_error* error) {
  if (checkpoint != nullptr) *checkpoint = nullptr;
  return guarded(error, [&] {
    if (location == nullptr || checkpoint == nullptr) refuse("an argument is NULL");
    path entrance = location;
    if (is_directory(entrance)) {
      entrance /= exists(entrance / "model.safetensors") ? "model.safetensors"
                                                         : "model.safetensors.index.json";
    }
    auto made = std::make_unique<lowbit_checkpoint>();
    (entrance.extension() == ".json" ? add_shards : add_file)(*made, entrance);
    for (const SafetensorsFile& file : made->files) add_tensors(*made, file);
    for (const auto& [name, array] : made->arrays) made->names.push_back(name);
    for (const auto& [name, tensor] : made->tensors) made->names.push_back(name);
    std::sort(made->names.begin(), made->names.end());
    *checkpoint = made.release();
  });
}

void lowbit_checkpoint_close(lowbit_checkpoint* checkpoint) { delete checkpoint; }

const char* lowbit_checkpoint_tensor_name(const lowbit_checkpoint* checkpoint, int64_t index) {
  if (checkpoint == nullptr || uint64_t(index) >= checkpoint->names.size()) return nullptr;
  return checkpoint->names[index].c_str();
}

lowbit_status lowbit_checkpoint_tensor(const lowbit_checkpoint* checkpoint, const char* name,
                                       const lowbit_tensor** tensor, lowbit_error* error) {
  if (tensor != nullptr) *tensor = nullptr;
  return guarded(error, [&] {
    check_arguments(checkpoint, name, static_cast<const void*>(tensor));
    const auto found = checkpoint->tensors.find(name);
    if (found == checkpoint->tensors.end()) refuse_name(*checkpoint, name);
    *tensor = found->second.get();
  });
}

lowbit_status lowbit_checkpoint_dense(const lowbit_checkpoint* checkpoint, const char* name,
                                      lowbit_dense* array, lowbit_error* error) {
  return guarded(error, [&] {
    check_arguments(checkpoint, name, array);
    const auto found = checkpoint->arrays.find(name);
    if (found == checkpoint->arrays.end()) refuse_name(*checkpoint, name);
    *array = dense_of(name, found->second);
  });
}
