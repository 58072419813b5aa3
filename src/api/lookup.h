// Checks on a lookup's features, offsets and packed output, and the wording of its faults.
#pragma once

#include "src/api/call.h"

namespace lowbit {

void check_features(const Call& call, const lowbit_feature* features, int64_t count);

// Checks the features, indices and offsets. Only a query leaves the offsets' values unchecked.
Lookup read_lookup(const Call& call, const lowbit_embedding_bag_args& args);

void require_separate_rows(const Matrix& matrix);

// That a table's rows can be copied, as they are, into `out`.
void require_same_codes(const Matrix& table, const Matrix& out);

[[noreturn]] void fail_bad_index(const Lookup& lookup, int64_t place);

}  // namespace lowbit
