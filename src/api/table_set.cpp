// The entry points for sets of tables.
#include "src/api/table_set.h"

#include <algorithm>

#include "src/api/lookup.h"

using namespace lowbit;

namespace {

using Span = lowbit_table_set::Span;

std::vector<Span> spans_of(const std::vector<lowbit_feature>& features) {
  std::vector<Span> each;
  for (const lowbit_feature& feature : features) {
    for (const auto plane : kPlanes) {
      each.push_back(
          {start_of(feature.table->matrix.*plane), end_of(feature.table->matrix.*plane)});
    }
    const auto remap = reinterpret_cast<uintptr_t>(feature.remap.data);
    each.push_back(
        {remap, remap + uintptr_t(feature.remap.cols * size_of(DType(feature.remap.dtype)))});
  }
  std::sort(each.begin(), each.end(), [](Span a, Span b) { return a.start < b.start; });
  std::vector<Span> joined;
  for (const Span span : each) {
    if (joined.empty() || span.start > joined.back().end) joined.push_back(span);
    joined.back().end = max(joined.back().end, span.end);
  }
  return joined;
}

}  // namespace

bool lowbit_table_set::may_meet(const Plane& buffer) const {
  const auto first = std::partition_point(spans.begin(), spans.end(),
                                          [&](Span span) { return span.end <= start_of(buffer); });
  return first != spans.end() && first->start < end_of(buffer);
}

lowbit_status lowbit_table_set_create(lowbit_context* context, const lowbit_feature* features,
                                      int64_t count, lowbit_table_set** set, lowbit_error* error) {
  return guarded("table_set", error, [&] {
    *require(set, "set") = nullptr;
    check_features(Call(context, nullptr, nullptr), features, count);
    auto made = std::make_unique<lowbit_table_set>();
    made->features.assign(features, features + count);
    made->tables.reserve(count);
    for (lowbit_feature& feature : made->features) {
      feature.table = &made->tables.emplace_back(*feature.table);
    }
    made->spans = spans_of(made->features);
    *set = made.release();
  });
}

void lowbit_table_set_destroy(lowbit_table_set* set) { delete set; }
