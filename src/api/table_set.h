// What a lowbit_table_set holds.
#pragma once

#include <vector>

#include "src/api/buffers.h"
#include "src/api/handles.h"

struct lowbit_table_set {
  struct Span {
    uintptr_t start;
    uintptr_t end;
  };

  std::vector<lowbit_tensor> tables;
  std::vector<lowbit_feature> features;  // which point into `tables`
  std::vector<Span> spans;               // all the bytes that they read: in order, and apart

  // False if it certainly shares no byte with the buffer.
  bool may_meet(const lowbit::Plane& buffer) const;
};
