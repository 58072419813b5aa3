#include "src/api/lookup.h"

#include <cstdio>
#include <type_traits>

#include "kernels/formats/rows.h"
#include "src/api/table_set.h"

namespace lowbit {
namespace {

TableBinding read_feature(const void* features, int64_t index) {
  const lowbit_feature& given = static_cast<const lowbit_feature*>(features)[index];
  const lowbit_dense& remap = given.remap;
  return {&given.table->matrix,
          {static_cast<uint8_t*>(remap.data), DType(remap.dtype), remap.rows, remap.cols, 0},
          given.has_padding_idx != 0 ? given.padding_idx : kNoPadding};
}

void check_feature(const Call& call, const lowbit_feature& feature) {
  require_zero(feature.reserved, "feature");
  int64_t rows = call.input("table", feature.table).rows;
  if (!is_absent(feature.remap)) rows = call.list("remap", feature.remap).cols;
  if (!read_flag(feature.has_padding_idx, "has_padding_idx")) {
    if (feature.padding_idx == 0) return;
    fail(LOWBIT_INVALID_ARGUMENT, "padding_idx is set, but has_padding_idx is not");
  }
  if (feature.padding_idx < 0 || feature.padding_idx >= rows) {
    fail(LOWBIT_INVALID_ARGUMENT, "padding_idx is %lld, but there are %lld rows",
         ll(feature.padding_idx), ll(rows));
  }
}

// For offsets that start at 0. The loop compiles to vectors, since short bags have nearly as many
// offsets as rows.
template <class Offset>
bool never_fall(const Dense& offsets) {
  using Bits = std::make_unsigned_t<Offset>;
  Bits signs = 0;
  for (int64_t i = 1; i < offsets.cols; ++i) {
    const auto offset = load<Bits>(offsets.data + i * sizeof(Bits));
    signs |= offset | (offset - load<Bits>(offsets.data + (i - 1) * sizeof(Bits)));
  }
  return Offset(signs) >= 0;
}

void check_offset_values(const Dense& offsets, bool omit_last, int64_t index_count) {
  if (offsets.cols == 0) return;
  const int64_t last = offsets.integer(offsets.cols - 1);
  if (offsets.integer(0) == 0 && (omit_last ? last <= index_count : last == index_count) &&
      (offsets.dtype == DType::kI64 ? never_fall<int64_t>(offsets) : never_fall<int32_t>(offsets)))
    return;
  int64_t previous = 0;
  for (int64_t i = 0; i < offsets.cols; ++i) {
    const int64_t offset = offsets.integer(i);
    const auto refuse = [&](const char* relation, int64_t other) {
      fail_at(LOWBIT_INVALID_ARGUMENT, i, "offsets[%lld] is %lld, but %s %lld", ll(i), ll(offset),
              relation, ll(other));
    };
    if (i == 0 && offset != 0) refuse("the first must be", 0);
    if (offset < previous) refuse("the one before is", previous);
    if (offset > index_count) refuse("the number of indices is", index_count);
    if (i + 1 == offsets.cols && !omit_last && offset != index_count) {
      refuse("the last must be the number of indices,", index_count);
    }
    previous = offset;
  }
}

// A set's features are checked again only to name what is wrong.
std::span<const lowbit_feature> checked_features(const Call& call,
                                                 const lowbit_embedding_bag_args& args) {
  const lowbit_table_set* set = args.table_set;
  if (set == nullptr) {
    check_features(call, args.features, args.feature_count);
    return {args.features, size_t(args.feature_count)};
  }
  if (args.features != nullptr || args.feature_count != 0) {
    fail(LOWBIT_INVALID_ARGUMENT, "both features and table_set are given");
  }
  if (set->tables.front().placement != call.context().placement ||
      call.outputs().any([&](const Plane& buffer) { return set->may_meet(buffer); })) {
    check_features(call, set->features.data(), std::ssize(set->features));
  }
  return set->features;
}

}  // namespace

void check_features(const Call& call, const lowbit_feature* features, int64_t count) {
  if (count < 1)
    fail(LOWBIT_INVALID_ARGUMENT, "feature_count is %lld, but must be 1 or more", ll(count));
  require(features, "features");
  for (int64_t f = 0; f < count; ++f) {
    try {
      check_feature(call, features[f]);
    } catch (const Failure& failure) {
      if (count == 1) throw;
      fail(failure.status, "features[%lld]: %s", ll(f), failure.message);
    }
  }
}

Lookup read_lookup(const Call& call, const lowbit_embedding_bag_args& args) {
  const std::span<const lowbit_feature> features = checked_features(call, args);
  const int64_t count = std::ssize(features);
  const Dense indices = call.list("indices", args.indices);
  const Dense offsets = call.list("offsets", args.offsets);
  const bool omit_last = read_flag(args.omit_last_offset, "omit_last_offset");
  const int64_t bags = offsets.cols - (omit_last ? 0 : 1);
  if (bags < 0 || bags % count != 0) {
    fail(LOWBIT_INVALID_ARGUMENT,
         "offsets has %lld entries, but must have the batch size times %lld%s", ll(offsets.cols),
         ll(count), omit_last ? "" : ", and one more");
  }
  if (offsets.cols == 0 && indices.cols > 0) {
    fail(LOWBIT_INVALID_ARGUMENT, "there are %lld indices, but no offsets", ll(indices.cols));
  }
  // A GPU's kernels check their own.
  if (!call.is_query() && !call.on_gpu()) check_offset_values(offsets, omit_last, indices.cols);
  return {features.data(), read_feature, count, bags / count, indices, offsets, false, nullptr};
}

void require_separate_rows(const Matrix& matrix) {
  if (!shares_parameters(matrix)) return;
  fail(LOWBIT_INVALID_ARGUMENT, "the rows of %s share their parameters, so none stands alone",
       name_of(matrix.format).text);
}

void require_same_codes(const Matrix& table, const Matrix& out) {
  require_separate_rows(out);
  if (table.format.groups_run_down) require_separate_rows(table);
  if (table.format.scales == Scales::kE4m3 && table.outer.rows > out.outer.rows) {
    fail(LOWBIT_INVALID_ARGUMENT, "the table has a tensor scale, but packed_out has none");
  }
  if (row_format(table.format) == row_format(out.format)) return;
  fail(LOWBIT_INVALID_ARGUMENT, "packed_out is %s, but a table is %s", name_of(out.format).text,
       name_of(table.format).text);
}

void fail_bad_index(const Lookup& lookup, int64_t place) {
  int64_t f = 0;
  while (lookup.start((f + 1) * lookup.batch) <= place) ++f;
  const TableBinding feature = lookup.feature(f);
  char whose[48] = "";
  if (lookup.feature_count > 1) std::snprintf(whose, sizeof whose, "feature %lld's ", ll(f));
  const auto index = ll(lookup.indices.integer(place));
  const auto rows = ll(feature.table->rows);
  if (!feature.remap.present()) {
    fail_at(LOWBIT_OUT_OF_RANGE, place, "indices[%lld] is %lld, but %stable has %lld rows",
            ll(place), index, whose, rows);
  }
  if (index < 0 || index >= feature.remap.cols) {
    fail_at(LOWBIT_OUT_OF_RANGE, place, "indices[%lld] is %lld, but %sremap has %lld entries",
            ll(place), index, whose, ll(feature.remap.cols));
  }
  fail_at(LOWBIT_OUT_OF_RANGE, place,
          "indices[%lld] is %lld and %sremap[%lld] is %lld, but the table has %lld rows", ll(place),
          index, whose, index, ll(feature.remap.integer(index)), rows);
}

}  // namespace lowbit
