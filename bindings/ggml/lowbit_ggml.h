/* lowbit's matmul and lookup as nodes of a ggml graph, for ggml's CPU back end.
 *
 * They read ggml's own tensors, and run on ggml's own threads. All nodes share one block of scratch
 * memory, which grows as they are built. So computing allocates nothing, except for one more block
 * when one more graph than ever before is computed at once. */
#ifndef LOWBIT_GGML_H
#define LOWBIT_GGML_H

#include <ggml.h>
#include <lowbit/lowbit.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Keeps a handle for each tensor of weights that it has seen, so it must outlive the graphs. Graphs
 * may be computed at once, but only one thread at a time may build them or prepack. */
typedef struct lowbit_ggml lowbit_ggml;

/* A node will use at most `threads` of the graph's. Here and below, NULL is a failure, and `error`
 * says why unless it is NULL itself. */
lowbit_ggml* lowbit_ggml_create(int threads, lowbit_error* error);
void lowbit_ggml_destroy(lowbit_ggml* ops);

/* Like ggml_mul_mat, with x rounded to int8 as there, and like ggml_get_rows.
 *
 * `weights` is a matrix of any GGUF type in docs/formats.md. It has its data, in
 * the host's memory and not in ggml's repack buffer. `x` is F32, F16 or BF16, and contiguous if it
 * is more than a matrix. `rows` is a contiguous vector of I32. */
struct ggml_tensor* lowbit_ggml_mul_mat(lowbit_ggml* ops, struct ggml_context* ctx,
                                        struct ggml_tensor* weights, struct ggml_tensor* x,
                                        lowbit_error* error);
struct ggml_tensor* lowbit_ggml_get_rows(lowbit_ggml* ops, struct ggml_context* ctx,
                                         struct ggml_tensor* weights, struct ggml_tensor* rows,
                                         lowbit_error* error);

/* Makes a copy of the weights as they are now, in the layout that multiplies fastest, for the
 * products that are built afterwards from this same ggml_tensor, whose `extra` it sets if that is
 * NULL. Call it again after changing the weights: a sample of them is compared as a node is built,
 * which notices that others were loaded, but may miss an edit. */
lowbit_status lowbit_ggml_prepack(lowbit_ggml* ops, struct ggml_tensor* weights,
                                  lowbit_error* error);

/* A custom node cannot fail its graph. After computing, this gives the first failure since it was
 * last called, such as a bad index. That node's result is unspecified. */
lowbit_status lowbit_ggml_check(lowbit_ggml* ops, lowbit_error* error);

#ifdef __cplusplus
}
#endif

#endif /* LOWBIT_GGML_H */
