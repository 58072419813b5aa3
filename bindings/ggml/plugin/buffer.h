// The buffer type "LOWBIT", which prepacks weights as a host loads them into it.
#pragma once

#include <ggml-backend.h>

#include "stored_weights.h"

namespace lowbit_for_ggml {

ggml_backend_buffer_type_t weights_buffer_type();

bool is_in_weights_buffer(const ggml_tensor& tensor);

// Whether the buffer would prepack it. Any other tensor it holds as it is.
bool can_be_prepacked(const ggml_tensor& tensor);

// The weights that a tensor is, or is a view of. Null if the buffer has none for it.
StoredWeights* stored_weights_of(const ggml_tensor& tensor);

}  // namespace lowbit_for_ggml
