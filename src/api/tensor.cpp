// The entry points for formats and tensors.
#include <iterator>
#include <memory>
#include <type_traits>

#include "src/api/boundary.h"
#include "src/api/buffers.h"
#include "src/api/handles.h"
#include "src/format/descriptor.h"
#include "src/format/geometry.h"

namespace lowbit {
namespace {

constexpr int kPlaneCount = int(std::size(kPlanes));

int plane_of_role(int32_t role) {
  if (role < 1 || role > kPlaneCount) {
    fail(LOWBIT_INVALID_ARGUMENT, "role is %d, which is no LOWBIT_PLANE constant", role);
  }
  return role - 1;
}

const char* plane_name(int plane) { return kPlaneSuffixes[plane] + 1; }

bool is_optional(int plane) { return kPlanes[plane] == &Matrix::outer; }

lowbit_dense plane_layout(const Format& format, int index, int64_t rows, int64_t cols) {
  Plane plane = lay_out(format, rows, cols).*kPlanes[index];
  const DType dtype = plane_dtype(format, index);
  if (is_optional(index) && dtype != DType::kNone) plane = kTensorScale;
  return {.data = nullptr,
          .bytes = uint64_t(extent(plane)),
          .rows = plane.rows,
          .cols = plane.row_bytes / size_of(dtype),
          .row_stride = plane.stride,
          .dtype = int32_t(dtype),
          .reserved = 0};
}

lowbit_tensor make_tensor(const lowbit_tensor_desc& desc) {
  const lowbit_format& format = *require(desc.format, "desc.format");
  const Placement placement = read_placement(desc.device, desc.device_index);
  const bool read_only = read_flag(desc.read_only, "read_only");
  if (desc.plane_count < 0 || desc.plane_count > kPlaneCount) {
    fail(LOWBIT_INVALID_ARGUMENT, "plane_count is %d, but no format has more than %d planes",
         desc.plane_count, kPlaneCount);
  }
  Matrix matrix = lay_out(format.format, desc.rows, desc.cols);
  for (int i = 0; i < desc.plane_count; ++i) {
    const lowbit_plane& given = require(desc.planes, "desc.planes")[i];
    const int index = plane_of_role(given.role);
    const char* name = plane_name(index);
    require_zero(given.reserved, name);
    Plane& plane = matrix.*kPlanes[index];
    if (plane_dtype(format.format, index) == DType::kNone) {
      fail(LOWBIT_INVALID_ARGUMENT, "%s has no %s plane", format.name.text, name);
    }
    if (plane.data != nullptr) fail(LOWBIT_INVALID_ARGUMENT, "the %s plane is given twice", name);
    if (is_optional(index)) plane = kTensorScale;
    plane = check_buffer({name, ""}, given.data, given.bytes, given.row_stride, plane.rows,
                         plane.row_bytes);
  }
  for (int index = 0; index < kPlaneCount; ++index) {
    if (plane_dtype(format.format, index) != DType::kNone && !is_optional(index) &&
        (matrix.*kPlanes[index]).data == nullptr) {
      fail(LOWBIT_INVALID_ARGUMENT, "%s needs a %s plane", format.name.text, plane_name(index));
    }
  }
  return {format, matrix, read_only, placement};
}

template <class Handle>
void* place_for(void* storage, uint64_t bytes) {
  static_assert(sizeof(Handle) + alignof(Handle) <= LOWBIT_HANDLE_BYTES);
  static_assert(std::is_trivially_destructible_v<Handle>, "nobody destroys it");
  require(storage, "storage");
  // Less would do today, but a caller who relied on that would break when a handle grows.
  size_t room = LOWBIT_HANDLE_BYTES;
  if (bytes < room) {
    fail(LOWBIT_BUFFER_TOO_SMALL, "storage has %llu bytes, but needs %zu", ull(bytes), room);
  }
  return std::align(alignof(Handle), sizeof(Handle), storage, room);
}

}  // namespace
}  // namespace lowbit

using namespace lowbit;

const char* lowbit_known_format_name(int64_t index) { return known_format(index); }

lowbit_status lowbit_format_create(const lowbit_format_desc* desc, lowbit_format** format,
                                   lowbit_error* error) {
  return guarded("format", error, [&] {
    *require(format, "format") = nullptr;
    *format = new lowbit_format(resolve(read_struct(desc, "desc")));
  });
}

lowbit_status lowbit_format_parse(const char* name, lowbit_format** format, lowbit_error* error) {
  return guarded("format", error, [&] {
    *require(format, "format") = nullptr;
    *format = new lowbit_format(parse_format(require(name, "name")));
  });
}

void lowbit_format_destroy(lowbit_format* format) { delete format; }

const char* lowbit_format_name(const lowbit_format* format) {
  return format != nullptr ? format->name.text : nullptr;
}

lowbit_status lowbit_format_describe(const lowbit_format* format, lowbit_format_desc* desc,
                                     lowbit_error* error) {
  return guarded("format", error,
                 [&] { write_struct(describe(require(format, "format")->format), desc, "desc"); });
}

lowbit_status lowbit_format_plane(const lowbit_format* format, int32_t role, int64_t rows,
                                  int64_t cols, lowbit_dense* layout, lowbit_error* error) {
  return guarded("format", error, [&] {
    *require(layout, "layout") =
        plane_layout(require(format, "format")->format, plane_of_role(role), rows, cols);
  });
}

lowbit_status lowbit_tensor_create(const lowbit_tensor_desc* desc, lowbit_tensor** tensor,
                                   lowbit_error* error) {
  return guarded("tensor", error, [&] {
    *require(tensor, "tensor") = nullptr;
    // Checked first, so that a bad argument is named even when memory is short.
    const lowbit_tensor checked = make_tensor(read_struct(desc, "desc"));
    *tensor = new lowbit_tensor(checked);
  });
}

void lowbit_tensor_destroy(lowbit_tensor* tensor) { delete tensor; }

const lowbit_format* lowbit_tensor_format(const lowbit_tensor* tensor) {
  return tensor != nullptr ? &tensor->format : nullptr;
}

int64_t lowbit_tensor_rows(const lowbit_tensor* tensor) {
  return tensor != nullptr ? tensor->matrix.rows : -1;
}

int64_t lowbit_tensor_cols(const lowbit_tensor* tensor) {
  return tensor != nullptr ? tensor->matrix.cols : -1;
}

lowbit_status lowbit_format_create_in(const lowbit_format_desc* desc, void* storage,
                                      uint64_t storage_bytes, const lowbit_format** format,
                                      lowbit_error* error) {
  return guarded("format", error, [&] {
    *require(format, "format") = nullptr;
    void* place = place_for<lowbit_format>(storage, storage_bytes);
    *format = new (place) lowbit_format(resolve(read_struct(desc, "desc")));
  });
}

lowbit_status lowbit_format_parse_in(const char* name, void* storage, uint64_t storage_bytes,
                                     const lowbit_format** format, lowbit_error* error) {
  return guarded("format", error, [&] {
    *require(format, "format") = nullptr;
    void* place = place_for<lowbit_format>(storage, storage_bytes);
    *format = new (place) lowbit_format(parse_format(require(name, "name")));
  });
}

lowbit_status lowbit_tensor_create_in(const lowbit_tensor_desc* desc, void* storage,
                                      uint64_t storage_bytes, const lowbit_tensor** tensor,
                                      lowbit_error* error) {
  return guarded("tensor", error, [&] {
    *require(tensor, "tensor") = nullptr;
    void* place = place_for<lowbit_tensor>(storage, storage_bytes);
    *tensor = new (place) lowbit_tensor(make_tensor(read_struct(desc, "desc")));
  });
}
