#include "library.h"

#include <strings.h>

#include "../common/operands.h"
#include "host.h"

namespace lowbit_for_ggml {
namespace {

// A name is not enough: ggml's nvfp4 is not the layout that lowbit calls so.
std::optional<lowbit::Format> format_of(ggml_type type) {
  const char* name = host.type_name(type);
  if (name == nullptr) return std::nullopt;
  for (int64_t i = 0; const char* known = lowbit_known_format_name(i); ++i) {
    if (strcasecmp(known, format_name(name)) != 0) continue;
    lowbit::Format format(known);
    const int64_t cols = host.blck_size(type);
    if (format.plane(LOWBIT_PLANE_SCALES, 1, cols).dtype == 0 &&
        format.plane(LOWBIT_PLANE_DATA, 1, cols).bytes == host.row_size(type, cols)) {
      return format;
    }
  }
  return std::nullopt;
}

}  // namespace

// It is never destroyed, since a host may free its models as it exits.
Library& Library::get() {
  static Library& library = *new Library;
  return library;
}

Library::Library() : context(threadless_context()) {
  for (int type = 0; type < GGML_TYPE_COUNT; ++type) formats_[type] = format_of(ggml_type(type));
}

bool Library::reads(const ggml_tensor& tensor) const {
  if (size_t(tensor.type) >= formats_.size() || !formats_[tensor.type]) return false;
  const int64_t stride = row_stride(tensor);
  return tensor.nb[0] == host.row_size(tensor.type, host.blck_size(tensor.type)) &&
         (stride == 0 || stride >= int64_t(host.row_size(tensor.type, tensor.ne[0])));
}

lowbit::Tensor Library::rows_of(const ggml_tensor& tensor, const void* bytes) const {
  const lowbit_plane plane = {const_cast<void*>(bytes), host.nbytes(&tensor), row_stride(tensor),
                              LOWBIT_PLANE_DATA, 0};
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): reads() has been asked
  return {*formats_[tensor.type], row_count(tensor), tensor.ne[0], {plane}};
}

}  // namespace lowbit_for_ggml
