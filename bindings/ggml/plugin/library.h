// What the whole plug-in shares of lowbit: one context, and a format for each type that it reads.
#pragma once

#include <ggml.h>

#include <array>
#include <lowbit/lowbit.hpp>
#include <optional>

#include "../common/workspaces.h"

namespace lowbit_for_ggml {

class Library {
 public:
  // The first call must follow connect_to_host(), and may throw.
  static Library& get();

  // Whether a tensor is of a type that lowbit reads, with its rows evenly spaced.
  bool reads(const ggml_tensor& tensor) const;

  // All the rows of such a tensor, as if they lay at `bytes`.
  lowbit::Tensor rows_of(const ggml_tensor& tensor, const void* bytes) const;

  const lowbit::Context context;
  Workspaces workspaces;

 private:
  Library();

  std::array<std::optional<lowbit::Format>, GGML_TYPE_COUNT> formats_;
};

}  // namespace lowbit_for_ggml
