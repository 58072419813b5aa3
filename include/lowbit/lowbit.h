/* lowbit: quantize, dequantize, look up and multiply low-bit tensors. This is the core's C ABI.
 *
 * Conventions, which hold for every function:
 *
 *   Errors    A function that can fail returns a status and takes a nullable lowbit_error last.
 *             Nothing aborts or throws, and no state is thread-local. A call refused for its
 *             arguments writes nothing. One that meets a bad value in the data (an index, a NaN)
 *             leaves its output unspecified, and writes nowhere else.
 *   Structs   One that starts with `struct_size` may grow. Zero it, set struct_size to its sizeof,
 *             then fill it in: zero always means "default". A shorter struct is read as if
 *             zero-extended; a longer one is refused unless the unknown tail is all zero.
 *             The other structs are frozen.
 *   Memory    The caller owns every buffer. No buffer needs any alignment. An output must not
 *             share a byte with any other buffer of the call. Buffers are borrowed until the work
 *             ends: on return for a CPU, in stream order for a GPU.
 *   GPUs      A call only enqueues work on its stream: it never waits, so it may be captured in a
 *             graph. Buffers and tensors are in the device's memory; structs are in the host's. A
 *             bad value in the data is skipped, and reported by lowbit_synchronize.
 *   Threads   Any number of threads may use a handle at once, and so may a forked child if it is a
 *             CPU's. A kernel's results do not depend on the number of threads or slices, nor on
 *             the caller's rounding, flush-to-zero or trap modes, which are left as they were.
 *   Limits    A matrix has at most 2^56 elements, and a buffer spans at most 2^56 bytes.
 *
 * docs/compatibility.md says what every later release keeps.
 */
#ifndef LOWBIT_LOWBIT_H
#define LOWBIT_LOWBIT_H

#include <stdint.h>

#define LOWBIT_VERSION_MAJOR 0
#define LOWBIT_VERSION_MINOR 2
#define LOWBIT_VERSION_PATCH 0

#if defined(_WIN32) && defined(LOWBIT_EXPORTS) /* only while lowbit itself is compiled */
#define LOWBIT_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define LOWBIT_API __attribute__((visibility("default")))
#else
#define LOWBIT_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The version of the loaded library, as "major.minor.patch". The string is static. */
LOWBIT_API const char *lowbit_version(void);

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef int32_t lowbit_status;
enum {
  LOWBIT_OK = 0,
  LOWBIT_INVALID_ARGUMENT = 1,   /* null, malformed, mismatched, overlapping or overflowing */
  LOWBIT_BUFFER_TOO_SMALL = 2,   /* a buffer is shorter than its shape needs */
  LOWBIT_OUT_OF_RANGE = 3,       /* an index names no row */
  LOWBIT_UNREPRESENTABLE = 4,    /* the format cannot hold a value: NaN, Inf or too large */
  LOWBIT_UNSUPPORTED = 5,        /* well formed, but this build or kernel cannot do it */
  LOWBIT_OUT_OF_MEMORY = 6,      /* memory or a thread could not be had */
  LOWBIT_DEVICE_UNAVAILABLE = 7, /* no such device, driver or back-end module */
  LOWBIT_INTERNAL = 8,           /* a fault in lowbit itself */
  LOWBIT_DEVICE_ERROR = 9        /* a GPU's runtime refused or lost the work */
};

/* Filled in by a call that fails, and left alone by one that succeeds. */
typedef struct lowbit_error {
  lowbit_status status;
  int32_t reserved;
  int64_t position;  /* the first bad row, or place in an index list; otherwise -1 */
  char message[496]; /* NUL-terminated; names the argument and the value */
} lowbit_error;

/* A static name such as "LOWBIT_OUT_OF_RANGE". Never NULL. */
LOWBIT_API const char *lowbit_status_name(lowbit_status status);

/* ---- Plain matrices -------------------------------------------------------------------------- */

/* dtype: the type of an element */
enum {
  LOWBIT_F32 = 1,
  LOWBIT_F16 = 2,
  LOWBIT_BF16 = 3,
  LOWBIT_I32 = 4,
  LOWBIT_I64 = 5,
  LOWBIT_U8 = 6,
  LOWBIT_I8 = 7
};

/* A row-major matrix on the context's device. A list is one row. Where an argument is optional,
 * an all-zero struct means that it is absent. */
typedef struct lowbit_dense {
  void *data;     /* may be NULL if there are no elements; never written if it is an input */
  uint64_t bytes; /* how many bytes may be touched, starting at data */
  int64_t rows;
  int64_t cols;
  int64_t row_stride; /* bytes from one row to the next; 0 if rows follow each other directly */
  int32_t dtype;
  int32_t reserved; /* 0 */
} lowbit_dense;

/* ---- Contexts -------------------------------------------------------------------------------- */

/* A device, the kernels that can run on it, and default threads. */
typedef struct lowbit_context lowbit_context;

/* device: the kind of processor */
enum { LOWBIT_DEVICE_CPU = 1, LOWBIT_DEVICE_CUDA = 2, LOWBIT_DEVICE_ROCM = 3 };

typedef struct lowbit_context_desc {
  uint64_t struct_size;
  int32_t device;       /* default: LOWBIT_DEVICE_CPU */
  int32_t device_index; /* which GPU; 0 for the CPU */
  int32_t threads;      /* counting the caller, at most 1024; default: by affinity and cgroups */
  int32_t reserved;

  /* Hides wider instruction sets: "scalar"; "avx2", "avx_vnni", "avx512", "avx512_vnni" or "amx";
   * "neon", "dotprod" or "i8mm". Default: $LOWBIT_MAX_ISA, else all that the CPU has. */
  const char *max_isa;

  /* The text of a file that `lowbit tune` wrote on a device like this one, of at most 1 MiB. It is
   * not kept. Default: the file that $LOWBIT_TUNING_TABLE names, if that is set. */
  const char *tuning_table;
  uint64_t tuning_table_bytes;

  /* The folder of liblowbit_onednn.so and the other modules. Default: $LOWBIT_MODULE_PATH, else the
   * folder of this library. */
  const char *module_path;
} lowbit_context_desc;

/* Makes a context and starts its threads. `desc` may be NULL for the defaults.
 *
 * The environment is read here and in lowbit_device_count, and never by a setuid program:
 *   LOWBIT_MAX_ISA, LOWBIT_TUNING_TABLE, LOWBIT_MODULE_PATH   see above
 *   LOWBIT_KERNEL     kernel names, separated by commas; each is forced for its own operation
 *   LOWBIT_VERBOSE=1  every selection is explained on stderr
 * A device that this build or machine lacks gives LOWBIT_DEVICE_UNAVAILABLE. A tuning table that is
 * damaged gives LOWBIT_INVALID_ARGUMENT, and one for another device LOWBIT_UNSUPPORTED. */
LOWBIT_API lowbit_status lowbit_context_create(const lowbit_context_desc *desc,
                                               lowbit_context **context, lowbit_error *error);

/* Stops the threads and frees the context. No call may be using it. NULL is allowed. Destroy every
 * context before the library is unloaded. */
LOWBIT_API void lowbit_context_destroy(lowbit_context *context);

/* How many threads a call may use, counting the caller; 0 for NULL. */
LOWBIT_API int32_t lowbit_context_threads(const lowbit_context *context);

/* The kind of device and its instruction set, as a tuning table names them. The string lives as
 * long as the context. NULL for NULL. */
LOWBIT_API const char *lowbit_context_device_name(const lowbit_context *context);

/* The name of the index-th kernel that the context can run, or NULL past the last. A name is
 * static and starts with its operation, as in "matmul.i8_tiles.avx2". To learn why a kernel is
 * passed over for some arguments, force it (lowbit_exec.kernel) in a query and read the error. */
LOWBIT_API const char *lowbit_context_kernel_name(const lowbit_context *context, int64_t index);

/* How many devices there are of the kind that `desc` names. If there is no module or no driver, the
 * count is 0 and the status LOWBIT_DEVICE_UNAVAILABLE, with the reason. */
LOWBIT_API lowbit_status lowbit_device_count(const lowbit_context_desc *desc, int32_t *count,
                                             lowbit_error *error);

/* Memory on the context's device, aligned to 256 bytes, for callers with no other way to it. Free
 * it before the context is destroyed; NULL is allowed there. Both may wait for the device. */
LOWBIT_API lowbit_status lowbit_alloc(const lowbit_context *context, uint64_t bytes, void **memory,
                                      lowbit_error *error);
LOWBIT_API void lowbit_free(const lowbit_context *context, void *memory);

/* The same in stream order, with no wait unless the device lacks memory pools. Another stream may
 * use the memory only after waiting for this one, and the stream that frees it must have waited for
 * every use. lowbit_free takes it too, once all those uses have ended.
 *
 * Both may be captured. What is allocated in a capture is the graph's, and nothing else may be
 * freed in one. A graph that does not free all of its own can be launched again only if it was
 * instantiated with the AutoFreeOnLaunch flag. */
LOWBIT_API lowbit_status lowbit_alloc_async(const lowbit_context *context, uint64_t bytes,
                                            void *stream, void **memory, lowbit_error *error);
LOWBIT_API lowbit_status lowbit_free_async(const lowbit_context *context, void *memory,
                                           void *stream, lowbit_error *error);

/* Copies within or between the host's memory and the device's, after the stream's earlier work, and
 * returns when that is done. A NULL stream is the default one. */
LOWBIT_API lowbit_status lowbit_copy(const lowbit_context *context, void *to, const void *from,
                                     uint64_t bytes, void *stream, lowbit_error *error);

/* Waits for the stream. If any of the context's kernels has met a bad offset, index or value so
 * far, this fails as a CPU's call would have, and forgets it. On a CPU it does nothing. */
LOWBIT_API lowbit_status lowbit_synchronize(const lowbit_context *context, void *stream,
                                            lowbit_error *error);

/* The same, but it reports only what was met on this stream or in a graph, so that threads with a
 * stream each do not take one another's errors. The default stream still reports for all, and any
 * stream for those after the context's first 254. */
LOWBIT_API lowbit_status lowbit_stream_synchronize(const lowbit_context *context, void *stream,
                                                   lowbit_error *error);

/* Waits for all the device's streams, and leaves what their kernels met to the two above. No stream
 * may be in capture. On a CPU it does nothing. */
LOWBIT_API lowbit_status lowbit_wait_for_device(const lowbit_context *context, lowbit_error *error);

/* Gives 0 if the stream is not being captured, and otherwise a number that only the streams of that
 * capture have. It fails for the default stream while a capture forbids its use. */
LOWBIT_API lowbit_status lowbit_stream_capture_id(const lowbit_context *context, void *stream,
                                                  uint64_t *id, lowbit_error *error);

/* Events order a GPU's streams, for callers with no other way to the vendor's runtime. A CPU gives
 * LOWBIT_UNSUPPORTED. None of these blocks the host.
 *
 *   record       makes a cudaEvent_t or hipEvent_t that stands for the stream's work so far. It may
 *                outlive the stream. One from a capture serves only to wait in that capture.
 *   wait_event   puts the stream's later work after the event's.
 *   is_done      gives 1 if the event's work has ended, else 0.
 *   destroy      may come at any time before the context is destroyed. NULL is allowed. */
LOWBIT_API lowbit_status lowbit_event_record(const lowbit_context *context, void *stream,
                                             void **event, lowbit_error *error);
LOWBIT_API lowbit_status lowbit_stream_wait_event(const lowbit_context *context, void *stream,
                                                  void *event, lowbit_error *error);
LOWBIT_API lowbit_status lowbit_event_is_done(const lowbit_context *context, void *event,
                                              int32_t *is_done, lowbit_error *error);
LOWBIT_API void lowbit_event_destroy(const lowbit_context *context, void *event);

typedef struct lowbit_selftest_args {
  uint64_t struct_size;
  const char *kernels; /* only those with this in their names; NULL for all */
  /* Optional; called after each kernel. `failure` is NULL if it passed. With no `cases` it could
   * not be run, as when its module is missing. */
  void (*report)(void *user, const char *kernel, int64_t cases, const char *failure);
  void *user;
} lowbit_selftest_args;

/* Compares each of the context's kernels with the scalar reference, over many formats and shapes.
 * It takes some seconds. A wrong result gives LOWBIT_INTERNAL. `args` may be NULL. */
LOWBIT_API lowbit_status lowbit_selftest(lowbit_context *context, const lowbit_selftest_args *args,
                                         lowbit_error *error);

/* ---- Formats --------------------------------------------------------------------------------- */

/* How values are laid out in bytes. docs/formats.md draws each one. */
typedef struct lowbit_format lowbit_format;

/* scheme: the name of a format, without its keys */
enum {
  LOWBIT_SCHEME_INT = 1,
  LOWBIT_SCHEME_TORCHAO = 2,
  LOWBIT_SCHEME_FBGEMM = 3,
  LOWBIT_SCHEME_DEEPSPEED = 4,
  LOWBIT_SCHEME_MX4 = 5,
  LOWBIT_SCHEME_FP8_E4M3 = 6,
  LOWBIT_SCHEME_FP8_E4M3FNUZ = 7,
  LOWBIT_SCHEME_FP8_E5M2 = 8,
  LOWBIT_SCHEME_EXECUTORCH = 9,
  LOWBIT_SCHEME_MXFP4 = 10,
  LOWBIT_SCHEME_MXFP8_E4M3 = 11,
  LOWBIT_SCHEME_MXFP8_E5M2 = 12,
  LOWBIT_SCHEME_NVFP4 = 13,
  LOWBIT_SCHEME_Q4_0 = 14,
  LOWBIT_SCHEME_Q4_1 = 15,
  LOWBIT_SCHEME_Q5_0 = 16,
  LOWBIT_SCHEME_Q8_0 = 17,
  LOWBIT_SCHEME_Q4_K = 18,
  LOWBIT_SCHEME_Q5_K = 19,
  LOWBIT_SCHEME_Q6_K = 20,
  LOWBIT_SCHEME_GGUF_MXFP4 = 21,
  LOWBIT_SCHEME_Q5_1 = 22,
  LOWBIT_SCHEME_Q2_K = 23,
  LOWBIT_SCHEME_Q3_K = 24,
  LOWBIT_SCHEME_IQ4_NL = 25,
  LOWBIT_SCHEME_IQ4_XS = 26,
  LOWBIT_SCHEME_NF4 = 27,
  LOWBIT_SCHEME_TQ2_0 = 28,
};

/* group_size, besides a number of columns */
enum {
  LOWBIT_GROUP_ROW = -1,
  LOWBIT_GROUP_TENSOR = -2, /* FP8 only, like the next */
  LOWBIT_GROUP_128X128 = -3
};
enum { LOWBIT_YES = 1, LOWBIT_NO = 2 };                   /* a switch whose default may be either */
enum { LOWBIT_PARAMS_BACK = 1, LOWBIT_PARAMS_FRONT = 2 }; /* where a row keeps scale and bias */
enum { LOWBIT_ALONG_ROW = 1, LOWBIT_ALONG_COLUMN = 2 };   /* which way a group runs */

/* Each field is one key of a format name. Zero takes the scheme's default. A field that the scheme
 * has no key for must be zero or hold the value that the scheme fixes. */
typedef struct lowbit_format_desc {
  uint64_t struct_size;
  int32_t scheme;      /* required */
  int32_t bits;        /* bits=        per code; required for LOWBIT_SCHEME_INT */
  int64_t group_size;  /* group=       values that share a scale, or a LOWBIT_GROUP constant */
  int32_t group_along; /* axis=        1 is LOWBIT_ALONG_ROW, 0 is LOWBIT_ALONG_COLUMN */
  int32_t scale_dtype; /* scale=       LOWBIT_F32, LOWBIT_F16 or LOWBIT_BF16 */
  int32_t zeros;       /* zeros=       LOWBIT_YES if there is a zeros plane, else LOWBIT_NO */
  int32_t params;      /* params=      LOWBIT_PARAMS_BACK or LOWBIT_PARAMS_FRONT */
  int32_t row_align;   /* align=       each row is padded to a multiple of this many bytes */
  int32_t code_align;  /* code_align=  likewise a row's codes */
  int32_t is_signed;   /* signed=      LOWBIT_NO for ExecuTorch's uint8 */
  int32_t swizzled;    /* swizzled=    LOWBIT_YES for scales in tiles of 128 x 4 */
} lowbit_format_desc;

/* The name of the index-th format that this library has, without keys, or NULL past the last:
 * "int1" to "int8", "torchao", and so on. The string is static, and lowbit_format_parse takes it.
 */
LOWBIT_API const char *lowbit_known_format_name(int64_t index);

/* Makes a format from a descriptor. */
LOWBIT_API lowbit_status lowbit_format_create(const lowbit_format_desc *desc,
                                              lowbit_format **format, lowbit_error *error);

/* Makes a format from "name" or "name:key=value,...", such as "torchao:bits=3,group=32". Case and
 * spaces do not matter. At most 255 characters. */
LOWBIT_API lowbit_status lowbit_format_parse(const char *name, lowbit_format **format,
                                             lowbit_error *error);

/* NULL is allowed. Tensors keep their own copy, so they may outlive the format. */
LOWBIT_API void lowbit_format_destroy(lowbit_format *format);

/* The name with every key spelled out, the same for all formats that mean the same bytes. It lives
 * as long as the format. NULL for NULL. */
LOWBIT_API const char *lowbit_format_name(const lowbit_format *format);

/* Fills `desc`, whose struct_size the caller has set, with every default resolved. */
LOWBIT_API lowbit_status lowbit_format_describe(const lowbit_format *format,
                                                lowbit_format_desc *desc, lowbit_error *error);

/* role: what a plane holds */
enum {
  LOWBIT_PLANE_DATA = 1,
  LOWBIT_PLANE_SCALES = 2,
  LOWBIT_PLANE_ZEROS = 3,       /* zero points; for DeepSpeed, the minimums */
  LOWBIT_PLANE_TENSOR_SCALE = 4 /* nvfp4's one f32; a tensor without it has a scale of 1 */
};

/* Gives the shape, dtype, unpadded stride and size of one plane of a [rows, cols] tensor, leaving
 * layout->data NULL. `layout` is all zero if the format has no such plane. Fails if the format
 * cannot hold that shape. */
LOWBIT_API lowbit_status lowbit_format_plane(const lowbit_format *format, int32_t role,
                                             int64_t rows, int64_t cols, lowbit_dense *layout,
                                             lowbit_error *error);

/* ---- Quantized tensors ----------------------------------------------------------------------- */

/* A format, a shape and the caller's planes. It points at the bytes and never copies them. */
typedef struct lowbit_tensor lowbit_tensor;

typedef struct lowbit_plane {
  void *data;
  uint64_t bytes;     /* how many bytes may be touched, starting at data */
  int64_t row_stride; /* bytes from one row of the plane to the next; 0 for no gap */
  int32_t role;
  int32_t reserved; /* 0 */
} lowbit_plane;

typedef struct lowbit_tensor_desc {
  uint64_t struct_size;
  const lowbit_format *format;
  int64_t rows;
  int64_t cols;
  const lowbit_plane *planes; /* each of the format's once, in any order; see the roles */
  int32_t plane_count;
  int32_t read_only;    /* 1: refuse this tensor as an output, as for a read-only mapping */
  int32_t device;       /* where the planes are; default: LOWBIT_DEVICE_CPU */
  int32_t device_index; /* which GPU; 0 for the CPU */
} lowbit_tensor_desc;

/* Checks the planes' sizes against the shape and makes a tensor. It reads none of their bytes.
 * The planes must outlive every call that uses the tensor; `desc` and its array need not. */
LOWBIT_API lowbit_status lowbit_tensor_create(const lowbit_tensor_desc *desc,
                                              lowbit_tensor **tensor, lowbit_error *error);

/* Frees the handle, and leaves the planes alone. NULL is allowed. */
LOWBIT_API void lowbit_tensor_destroy(lowbit_tensor *tensor);

/* The tensor's format, which lives as long as the tensor; NULL for NULL. */
LOWBIT_API const lowbit_format *lowbit_tensor_format(const lowbit_tensor *tensor);

/* The tensor's shape; -1 for NULL. */
LOWBIT_API int64_t lowbit_tensor_rows(const lowbit_tensor *tensor);
LOWBIT_API int64_t lowbit_tensor_cols(const lowbit_tensor *tensor);

/* ---- Handles in the caller's memory ---------------------------------------------------------- */

/* Enough storage for one format or one tensor, at any alignment, in every release. */
enum { LOWBIT_HANDLE_BYTES = 1024 };

/* lowbit_format_create, lowbit_format_parse and lowbit_tensor_create, for callers that may not use
 * the heap: a call that succeeds allocates nothing.
 *
 * The handle lies in `storage`, and lasts until those bytes are changed or freed. It must not be
 * destroyed, and a copy of the bytes is no handle. Fewer than LOWBIT_HANDLE_BYTES give
 * LOWBIT_BUFFER_TOO_SMALL. */
LOWBIT_API lowbit_status lowbit_format_create_in(const lowbit_format_desc *desc, void *storage,
                                                 uint64_t storage_bytes,
                                                 const lowbit_format **format, lowbit_error *error);
LOWBIT_API lowbit_status lowbit_format_parse_in(const char *name, void *storage,
                                                uint64_t storage_bytes,
                                                const lowbit_format **format, lowbit_error *error);
LOWBIT_API lowbit_status lowbit_tensor_create_in(const lowbit_tensor_desc *desc, void *storage,
                                                 uint64_t storage_bytes,
                                                 const lowbit_tensor **tensor, lowbit_error *error);

/* ---- How a call runs ------------------------------------------------------------------------- */

/* The host's thread pool. It must call task(task_data, i) once for each i in [0, count), on any
 * threads and in any order, and return when all have returned. Tasks never wait for each other. */
typedef void (*lowbit_parallel_for)(void *user, int32_t count,
                                    void (*task)(void *task_data, int32_t i), void *task_data);

/* One for a host whose threads are OpenMP's, as PyTorch's are. lowbit links to no OpenMP, so give
 * the address of the host's GOMP_parallel as lowbit_exec.parallel_for_user. GCC's, LLVM's and
 * Intel's runtimes all have it. */
LOWBIT_API void lowbit_openmp_parallel_for(void *gomp_parallel, int32_t count,
                                           void (*task)(void *task_data, int32_t i),
                                           void *task_data);

/* Optional in every operation. By default a call runs on the context's threads (or on the calling
 * thread alone while they are busy) or a GPU's default stream, and allocates the workspace it
 * needs: on a GPU, in stream order. The fields for threads and slices are for a CPU alone. */
typedef struct lowbit_exec {
  uint64_t struct_size;
  void *stream; /* a cudaStream_t or hipStream_t; NULL on a CPU */

  /* Scratch memory of at least the size that the query gave. Its contents do not matter. With it,
   * the call allocates nothing but prepack's handle, a refusal, and a forked child's new threads.
   * Calls that run at once each need their own. */
  void *workspace;
  uint64_t workspace_bytes;

  /* Run on the host's threads rather than the context's. */
  lowbit_parallel_for parallel_for;
  void *parallel_for_user;
  int32_t threads; /* the most threads to use; default: the context's count */

  /* Do only one part of the work, on the calling thread. Making the same call for each index in
   * [0, slice_count), in any order or at once, gives the whole result. The parts write disjoint
   * bytes, so no barrier is needed. Not with parallel_for, or threads above 1. */
  int32_t slice_index;
  int32_t slice_count;
  int32_t reserved;

  const char *kernel; /* run this kernel or fail with the reason; NULL: the registry's choice */
} lowbit_exec;

/* What a query answers. Each operation's `_query` twin makes the same checks and the same choice of
 * kernel as the operation, but touches no buffer: the data pointers of lowbit_dense arguments may
 * be NULL there. The caller sets struct_size. */
typedef struct lowbit_plan {
  uint64_t struct_size;
  const char *kernel;       /* static */
  uint64_t workspace_bytes; /* the same for any number of threads */
  uint64_t output_bytes;    /* what prepack or factor_hessian must be given; otherwise 0 */
  double estimated_ns;      /* a rough guess for one thread, by which kernels are ranked */
  int32_t is_tuned;         /* 1 if a tuning table chose the kernel, and not that guess */
  int32_t reserved;
} lowbit_plan;

/* ---- Quantize and dequantize ----------------------------------------------------------------- */

/* rounding: when a group whose peak is f * 2^k, 1 <= f < 2, takes exponent k + 1. mx4 has the first
 * five, and OCP MX has FLOOR, CEIL, EVEN and RCEIL. */
enum {
  LOWBIT_ROUNDING_EVEN = 1,       /* f > 1.75, mx4's default; in OCP MX, if f rounds to 2 */
  LOWBIT_ROUNDING_NEAREST = 2,    /* f >= sqrt(2) */
  LOWBIT_ROUNDING_FLOOR = 3,      /* never; OCP MX's default */
  LOWBIT_ROUNDING_CEIL = 4,       /* f > 1 */
  LOWBIT_ROUNDING_STOCHASTIC = 5, /* with probability max(0, 2f - 3) */
  LOWBIT_ROUNDING_RCEIL = 6       /* if the peak would saturate otherwise */
};

/* search: how a format with evenly spaced codes chooses a group's range */
enum {
  LOWBIT_SEARCH_NONE = 1, /* from its least and greatest values; the default */
  LOWBIT_SEARCH_MSE = 2   /* by trials, for the least squared error; never worse. On a CPU only */
};

/* recipe: which of upstream's ways to choose a scale; docs/formats.md has the formulas */
enum {
  LOWBIT_RECIPE_TRITON = 1,           /* FP8; the default */
  LOWBIT_RECIPE_TORCH = 2,            /* FP8 */
  LOWBIT_RECIPE_CUDA = 3,             /* FP8 */
  LOWBIT_RECIPE_ASYMMETRIC = 4,       /* torchao; the default with zeros, and needs them */
  LOWBIT_RECIPE_SYMMETRIC = 5,        /* torchao; the default without zeros */
  LOWBIT_RECIPE_SYMMETRIC_NO_CLIP = 6 /* torchao, from 2 bits */
};

typedef struct lowbit_quantize_args {
  uint64_t struct_size;
  lowbit_dense x;           /* [rows, cols], f32, f16 or bf16; with `rows`, [n, cols] */
  const lowbit_tensor *out; /* [rows, cols]; its planes are written */
  lowbit_dense rows;        /* optional; [1, n], int32 or int64: the rows of out to replace */
  const lowbit_exec *exec;
  int32_t rounding; /* mx4 and OCP MX only */
  int32_t recipe;   /* FP8 and torchao only */
  uint64_t seed;    /* stochastic rounding only; a draw depends on the seed, row and group alone */
  float scale_ub;   /* FP8 only: a cap on a peak, past which values saturate; 0 for none */
  int32_t search;

  /* For an `out` that has a tensor scale, what to store there. Default: x's peak over 2688, or with
   * `rows` what is there already. */
  float tensor_scale;
  int32_t reserved;

  /* Statistics of the inputs that these rows will multiply: at most one of the two, on a CPU, and
   * not with `rows`, `search` or `rounding`. The bytes are ordinary ones, but no longer upstream's.
   *
   * `importance` is [1, cols], f32, f16 or bf16: each input's mean square. Scales are searched for
   * the least error, weighted by it. FP8 elements have no use for that.
   *
   * `hessian_factor` is what lowbit_factor_hessian made. Scales are searched, and then each
   * column's error is made up for by those that are rounded after it. */
  lowbit_dense importance;
  const void *hessian_factor;
  uint64_t hessian_factor_bytes;
} lowbit_quantize_args;

/* Encodes x into the planes of `out`, padding included, with the bytes that upstream would write.
 * ExecuTorch, the K-quants, iq4_nl and iq4_xs get lowbit's own codes, which are at least as
 * accurate.
 *
 * FP8, OCP MX and NVFP4 store NaN. Every other format gives LOWBIT_UNREPRESENTABLE for a NaN, an
 * Inf, or a scale or bias that overflows its type, with the first bad row as the error's position:
 *   "quantize: x[3, 17] is NaN, which mx4:group=32 cannot hold (row 3)"
 * An option that the format has no use for is an error.
 *
 * With `rows`, out[rows[i]] = quantize(x)[i], and of repeats the last wins. The other rows keep
 * their bytes, and if the call fails they all do. The format's groups must not span rows. Nobody
 * may read the tensor meanwhile. */
LOWBIT_API lowbit_status lowbit_quantize(lowbit_context *context, const lowbit_quantize_args *args,
                                         lowbit_error *error);
LOWBIT_API lowbit_status lowbit_quantize_query(lowbit_context *context,
                                               const lowbit_quantize_args *args, lowbit_plan *plan,
                                               lowbit_error *error);

typedef struct lowbit_factor_hessian_args {
  uint64_t struct_size;
  lowbit_dense hessian;  /* [cols, cols], f32, f16 or bf16: the mean of x'x over rows x of inputs */
  void *factor;          /* receives the result; a query does not need it */
  uint64_t factor_bytes; /* at least the query's output_bytes, which is about 2 * cols^2 */
  const lowbit_exec *exec; /* not with slices */
} lowbit_factor_hessian_args;

/* Prepares a Hessian for lowbit_quantize, on a CPU. One factor serves every matrix that has those
 * inputs, in any format. Its bytes are private to this release, and may be copied.
 *
 * Only the Hessian's symmetric part counts, and its overall size does not. It is damped by 1%, so
 * it may be singular, or zero. One that is not finite, or is far from positive semidefinite, gives
 * LOWBIT_INVALID_ARGUMENT. */
LOWBIT_API lowbit_status lowbit_factor_hessian(lowbit_context *context,
                                               const lowbit_factor_hessian_args *args,
                                               lowbit_error *error);
LOWBIT_API lowbit_status lowbit_factor_hessian_query(lowbit_context *context,
                                                     const lowbit_factor_hessian_args *args,
                                                     lowbit_plan *plan, lowbit_error *error);

typedef struct lowbit_dequantize_args {
  uint64_t struct_size;
  const lowbit_tensor *tensor; /* [rows, cols] */
  lowbit_dense out;            /* [rows, cols], f32, f16 or bf16 */
  const lowbit_exec *exec;
} lowbit_dequantize_args;

/* Decodes a tensor to upstream's f32 values, bit for bit. f16 and bf16 are those values rounded to
 * nearest, ties to even. Any bytes decode to something. */
LOWBIT_API lowbit_status lowbit_dequantize(lowbit_context *context,
                                           const lowbit_dequantize_args *args, lowbit_error *error);
LOWBIT_API lowbit_status lowbit_dequantize_query(lowbit_context *context,
                                                 const lowbit_dequantize_args *args,
                                                 lowbit_plan *plan, lowbit_error *error);

typedef struct lowbit_convert_args {
  uint64_t struct_size;
  const lowbit_tensor *tensor; /* [rows, cols], prepacked or not */
  const lowbit_tensor *out;    /* [rows, cols], in any format; its planes are written */
  const lowbit_exec *exec;
  int32_t requantize; /* 1: round the values that out cannot hold, as lowbit_quantize would */
  int32_t search;     /* for that */
} lowbit_convert_args;

/* Gives `out` the values of `tensor`, on a CPU. The sign of a zero is not always kept.
 *
 * Codes and scales are carried over, and the result is decoded and compared. The first row that
 * differs gives LOWBIT_UNREPRESENTABLE, unless `requantize` is set. Then such rows are quantized
 * anew, or all rows if out has a scale for the whole tensor, through a workspace of about 8 MiB or
 * of the f32 values of the rows that share a scale. */
LOWBIT_API lowbit_status lowbit_convert(lowbit_context *context, const lowbit_convert_args *args,
                                        lowbit_error *error);
LOWBIT_API lowbit_status lowbit_convert_query(lowbit_context *context,
                                              const lowbit_convert_args *args, lowbit_plan *plan,
                                              lowbit_error *error);

/* ---- Lookup ---------------------------------------------------------------------------------- */

/* bad_indices: what an index outside [-1, rows) does. It is never followed. */
enum {
  LOWBIT_BAD_INDICES_FAIL = 1, /* LOWBIT_OUT_OF_RANGE, with its place as the position; default */
  LOWBIT_BAD_INDICES_SKIP = 2  /* it is left out of its bag, or gives a row of zeros */
};

typedef struct lowbit_embedding_args {
  uint64_t struct_size;
  const lowbit_tensor *table; /* [rows, cols] */
  lowbit_dense indices;       /* [1, n], int32 or int64; -1 marks a pruned row */
  lowbit_dense out;           /* [n, cols], f32, f16 or bf16; absent if packed_out is given */
  const lowbit_exec *exec;

  /* [n, cols]: receives the rows still quantized, byte for byte. It has the table's format,
   * but may differ in params, align, code_align and swizzled. For FP8's group=tensor it has
   * group=row, and for 128x128 it has 128. It has a tensor scale if the table has. */
  const lowbit_tensor *packed_out;

  lowbit_dense skipped; /* optional; [1, 1], int64: set to how many bad indices were skipped. On a
                           GPU, aligned to 8 */
  int32_t bad_indices;
  int32_t reserved;
} lowbit_embedding_args;

/* Looks up rows and decodes them:  out[i] = indices[i] == -1 ? 0 : dequantize(table[indices[i]])
 *
 * Values are lowbit_dequantize's, bit for bit. A packed row of zeros is one that decodes to zeros.
 *   "embedding: indices[17] is 50257, but table has 50257 rows" */
LOWBIT_API lowbit_status lowbit_embedding(lowbit_context *context,
                                          const lowbit_embedding_args *args, lowbit_error *error);
LOWBIT_API lowbit_status lowbit_embedding_query(lowbit_context *context,
                                                const lowbit_embedding_args *args,
                                                lowbit_plan *plan, lowbit_error *error);

/* One input of a model: a table, and how its indices are read. Features may share a table. */
typedef struct lowbit_feature {
  const lowbit_tensor *table;
  /* Optional pruning map; [1, unpruned rows], int32 or int64. Index i then means row remap[i],
   * which may be -1. An index outside the map, or an entry outside [-1, rows), is a bad index. */
  lowbit_dense remap;
  int64_t padding_idx; /* an index, before remapping, that is left out as if it were not there */
  int32_t has_padding_idx; /* 1 if padding_idx is meant */
  int32_t reserved;
} lowbit_feature;

/* Features that are checked once, so that a small request pays only for its rows. */
typedef struct lowbit_table_set lowbit_table_set;

/* Checks `count` features for a context's device, and copies them and their tables' handles. The
 * planes and pruning maps are not copied, and must outlive every call that uses the set. */
LOWBIT_API lowbit_status lowbit_table_set_create(lowbit_context *context,
                                                 const lowbit_feature *features, int64_t count,
                                                 lowbit_table_set **set, lowbit_error *error);

/* NULL is allowed. */
LOWBIT_API void lowbit_table_set_destroy(lowbit_table_set *set);

/* pooling: how the rows of a bag become one */
enum {
  LOWBIT_POOLING_SUM = 1,  /* the default */
  LOWBIT_POOLING_MEAN = 2, /* the sum, over the number of indices that were not left out */
  LOWBIT_POOLING_MAX = 3,  /* by column; a NaN wins */
  LOWBIT_POOLING_NONE = 4  /* a sequence: one row of output for each index */
};

typedef struct lowbit_embedding_bag_args {
  uint64_t struct_size;
  const lowbit_feature *features; /* F of them, in host memory */
  int64_t feature_count;          /* at least 1 */
  lowbit_dense indices;           /* [1, n], int32 or int64, each local to its feature's table */

  /* [1, F * B + 1], int32 or int64, for a batch of B. Sample b's bag for feature f is the indices
   * from offsets[f * B + b] up to the next offset. They start at 0, never fall, and end at n. */
  lowbit_dense offsets;

  lowbit_dense weights; /* optional, for sum and mean; [1, n], f32, f16 or bf16 */

  /* f32, f16 or bf16. [B, all the features' cols], side by side in order. For a sequence, the
   * tables are equally wide and it is [n, cols]. */
  lowbit_dense out;

  const lowbit_exec *exec;
  const lowbit_tensor *packed_out; /* for a sequence; this and the next two are as in embedding */
  lowbit_dense skipped;
  int32_t bad_indices;
  int32_t pooling;
  int32_t omit_last_offset; /* 1: offsets is [1, F * B], and the last bag runs to n */
  int32_t reserved;
  const lowbit_table_set *table_set; /* in place of features and feature_count */
} lowbit_embedding_bag_args;

/* Looks up bags of rows in one or many tables, of any formats and widths, and pools each bag:
 *
 *   out[b, feature f's columns] = pool over i in bag (f, b) of weights[i] * table_f[indices[i]]
 *
 * A pruned row (-1) is a row of zeros, so it counts in a mean and a max. An empty bag gives zeros.
 * Sums are taken in f32. No input is ever changed. Bad offsets are LOWBIT_INVALID_ARGUMENT under
 * either policy, with the place of the first as the position. It needs no workspace on a CPU. */
LOWBIT_API lowbit_status lowbit_embedding_bag(lowbit_context *context,
                                              const lowbit_embedding_bag_args *args,
                                              lowbit_error *error);
LOWBIT_API lowbit_status lowbit_embedding_bag_query(lowbit_context *context,
                                                    const lowbit_embedding_bag_args *args,
                                                    lowbit_plan *plan, lowbit_error *error);

/* ---- Matmul ---------------------------------------------------------------------------------- */

/* activations: what is done to x before it is multiplied */
enum {
  LOWBIT_ACTIVATIONS_FLOAT = 1, /* nothing; the default */
  LOWBIT_ACTIVATIONS_INT8 = 2,  /* rounded to [-127, 127], with a scale per 32, 128 or 256 columns
                                   of a row; docs/matmul.md says which weights get which */
  LOWBIT_ACTIVATIONS_FP8 = 3    /* quantized rowwise to the weights' own FP8 type */
};

typedef struct lowbit_matmul_args {
  uint64_t struct_size;
  lowbit_dense x;                   /* [M, K], f32, f16 or bf16; absent if x_quantized is given */
  const lowbit_tensor *x_quantized; /* [M, K] in any format, in place of x and activations */
  const lowbit_tensor *weights;     /* [N, K], prepacked or not */
  lowbit_dense bias;                /* optional; [1, N], f32, f16 or bf16 */
  lowbit_dense out;                 /* [M, N], f32, f16 or bf16 */
  const lowbit_exec *exec;
  int32_t activations;
  float scale_ub;          /* LOWBIT_ACTIVATIONS_FP8 only: as in lowbit_quantize_args, for x */
  int32_t batch_invariant; /* 1: a row of out has the same bits whatever M is; may be slower */
  int32_t reserved;
} lowbit_matmul_args;

/* out = x * transpose(dequantize(weights)) + bias, for any M, N and K.
 *
 * Sums are taken in f32 or wider integers, in an order that depends on the kernel, and never
 * saturate. The weights are read in place, and never expanded whole. A NaN in a row of x reaches
 * that row of out and no other.
 *
 * To quantize x once for several weights, pass it as x_quantized. It reaches the integer kernels if
 * it is int8 without zeros, in groups of a multiple of 32 or a row. With integer activations on a
 * CPU, DeepSpeed's weights are taken as code / scale + minimum, not rounded to their scales' type.
 *
 * oneDNN's kernel allocates, so a call with a workspace, a parallel_for or a slice gets another,
 * whose last bits may differ. With batch_invariant no call gets it. */
LOWBIT_API lowbit_status lowbit_matmul(lowbit_context *context, const lowbit_matmul_args *args,
                                       lowbit_error *error);
LOWBIT_API lowbit_status lowbit_matmul_query(lowbit_context *context,
                                             const lowbit_matmul_args *args, lowbit_plan *plan,
                                             lowbit_error *error);

/* T tokens each choose S of E experts, whose weights are [N, K]. */
typedef struct lowbit_grouped_matmul_args {
  uint64_t struct_size;
  lowbit_dense x;   /* [T, K], or [T * S, K] to give each choice a row of its own */
  lowbit_dense ids; /* [T, S], int32 or int64; -1 chooses no expert */

  /* Give one of these two. */
  const lowbit_tensor *const *experts; /* E tensors of one format, all prepacked or none */
  const lowbit_tensor *stacked;        /* [E * N, K]: the experts' rows, one expert after another */
  int64_t expert_count;                /* E */

  lowbit_dense bias; /* optional; [E, N] */
  lowbit_dense out;  /* [T * S, N] */
  const lowbit_exec *exec;
  int32_t activations; /* these three are as in lowbit_matmul_args */
  float scale_ub;
  int32_t batch_invariant;
  int32_t reserved;
} lowbit_grouped_matmul_args;

/* A mixture of experts' products, in one call. With e = ids[t, s]:
 *
 *   out[t * S + s] = e == -1 ? 0 : x's row * transpose(dequantize(expert e)) + bias[e]
 *
 * Each expert's rows are multiplied together, by one of lowbit_matmul's kernels, which exec.kernel
 * may name. The query names that of an expert with an average share, and its workspace is enough
 * for any ids. An id outside [-1, E) gives LOWBIT_OUT_OF_RANGE, with t * S + s as the position, and
 * nothing is written.
 *
 * A GPU has kernels of its own for this, named grouped_matmul.*, and the ids stay on the device.
 * There a bad id gives its row zeros, and is reported at the next lowbit_synchronize. Experts that
 * are not stacked cost a launch each. */
LOWBIT_API lowbit_status lowbit_grouped_matmul(lowbit_context *context,
                                               const lowbit_grouped_matmul_args *args,
                                               lowbit_error *error);
LOWBIT_API lowbit_status lowbit_grouped_matmul_query(lowbit_context *context,
                                                     const lowbit_grouped_matmul_args *args,
                                                     lowbit_plan *plan, lowbit_error *error);

typedef struct lowbit_prepack_args {
  uint64_t struct_size;
  const lowbit_tensor *tensor;
  void *buffer;          /* receives the bytes; it must outlive the result. The query needs none */
  uint64_t buffer_bytes; /* at least the query's output_bytes */
  const lowbit_exec *exec; /* slices are not allowed */
} lowbit_prepack_args;

/* Copies a tensor, losslessly, into the layout that the context multiplies fastest.
 *
 * `*packed` is a new read-only tensor over `buffer`, to be freed with lowbit_tensor_destroy. It has
 * the source's format, shape and values, and serves as any operation's input, so the source may be
 * freed and tied weights stored once. It is at most a tenth larger than the source, whose layout it
 * keeps if no other would do. The layout is private: never save or send the buffer. */
LOWBIT_API lowbit_status lowbit_prepack(lowbit_context *context, const lowbit_prepack_args *args,
                                        lowbit_tensor **packed, lowbit_error *error);
LOWBIT_API lowbit_status lowbit_prepack_query(lowbit_context *context,
                                              const lowbit_prepack_args *args, lowbit_plan *plan,
                                              lowbit_error *error);

#ifdef __cplusplus
}
#endif

#endif /* LOWBIT_LOWBIT_H */
