/* Opens lowbit's checkpoints from C. It is a library of its own, liblowbit_checkpoint, since the
 * core parses no JSON. docs/checkpoints.md has an example, and the format. */
#ifndef LOWBIT_CHECKPOINT_H
#define LOWBIT_CHECKPOINT_H

#include <lowbit/lowbit.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Files that are mapped read-only. All that it gives lasts until it is closed, and any number of
 * threads may ask it at once. */
typedef struct lowbit_checkpoint lowbit_checkpoint;

/* `location` is a safetensors file, an index of shards, or a folder that has model.safetensors or
 * model.safetensors.index.json. Every tensor's description is checked, but no weights are read. */
LOWBIT_API lowbit_status lowbit_checkpoint_open(const char* location,
                                                lowbit_checkpoint** checkpoint,
                                                lowbit_error* error);
LOWBIT_API void lowbit_checkpoint_close(lowbit_checkpoint* checkpoint);

/* Its tensors' names in order, quantized or not. NULL past the last. */
LOWBIT_API const char* lowbit_checkpoint_tensor_name(const lowbit_checkpoint* checkpoint,
                                                     int64_t index);

/* A quantized tensor. It has a row for each output, and experts lie one after another, as
 * lowbit_grouped_matmul takes them. Do not destroy it. */
LOWBIT_API lowbit_status lowbit_checkpoint_tensor(const lowbit_checkpoint* checkpoint,
                                                  const char* name, const lowbit_tensor** tensor,
                                                  lowbit_error* error);

/* A plain tensor of one of lowbit's dtypes. Its last axis is the columns, and the rest are rows. */
LOWBIT_API lowbit_status lowbit_checkpoint_dense(const lowbit_checkpoint* checkpoint,
                                                 const char* name, lowbit_dense* array,
                                                 lowbit_error* error);

#ifdef __cplusplus
}
#endif

#endif /* LOWBIT_CHECKPOINT_H */
