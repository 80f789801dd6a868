/* Faltung's C interface. It needs C99, and docs/c-and-cpp.md explains it.
 *
 * Shapes and meanings are those of torch.nn.functional and numpy.matmul. Every function may be
 * called from any number of threads at once. None lets an exception out: one that fails returns a
 * status, leaves a message for faltung_last_error(), and has written nothing to its result.
 *
 * Start each struct from its FALTUNG_..._INIT, and leave its `tag` alone. That tells the library
 * which fields the caller knows, so later releases can add fields at the end. Constants keep their
 * values for good; a later release may add some, statuses too. */
#ifndef FALTUNG_FALTUNG_H
#define FALTUNG_FALTUNG_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* A tag holds a struct's size, and a mark that the struct came from its INIT. In a struct that did
 * not, the zeros would be valid, and would mean an alpha or a workspace limit of 0. */
#define FALTUNG_TAG(type) (0x7A170000 + sizeof(type))

typedef int32_t faltung_status;
enum {
  FALTUNG_OK = 0,
  FALTUNG_VALUE_ERROR = 1,
  FALTUNG_TYPE_ERROR = 2,
  FALTUNG_OUT_OF_MEMORY = 3,
  FALTUNG_INTERNAL_ERROR = 4,
  FALTUNG_FILE_ERROR = 5 /* A file cannot be opened. */
};

/* Returns why this thread's last failed call failed. The text is never NULL, and is valid until
 * another call of this thread fails. */
const char* faltung_last_error(void);

/* Returns the library's version, as in "0.1.0". */
const char* faltung_version(void);

/* Arrays ---------------------------------------------------------------------------------------*/

enum { FALTUNG_FLOAT32 = 0, FALTUNG_FLOAT64 = 1, FALTUNG_FLOAT16 = 2, FALTUNG_BFLOAT16 = 3 };

/* Models take all of these. Convolutions and products take an input of UINT8 or INT8 with a weight
 * of INT8; their bias, residual and out are then INT32. A bool is a byte, of which any but 0 is
 * true. */
enum {
  FALTUNG_INT8 = 4,
  FALTUNG_INT16 = 5,
  FALTUNG_INT32 = 6,
  FALTUNG_INT64 = 7,
  FALTUNG_UINT8 = 8,
  FALTUNG_UINT16 = 9,
  FALTUNG_UINT32 = 10,
  FALTUNG_UINT64 = 11,
  FALTUNG_BOOL = 12
};

enum { FALTUNG_MAX_RANK = 12 };

/* A view of the caller's memory. Strides count elements, and may be zero or negative. `data` points
 * to the element at index (0, ..., 0). Only a call's `out` is written. The initial strides are
 * refused. */
typedef struct faltung_array {
  size_t tag;
  void* data;
  int32_t dtype;
  int32_t rank;
  int64_t shape[FALTUNG_MAX_RANK];
  int64_t strides[FALTUNG_MAX_RANK];
} faltung_array;

/* clang-format off */
#define FALTUNG_ARRAY_INIT \
  {FALTUNG_TAG(faltung_array), NULL, FALTUNG_FLOAT32, 0, {0}, {INT64_MIN}}
/* clang-format on */

/* Sets the strides from the rank and the shape: the last axis is contiguous or, if `channels_last`,
 * axis 1. */
faltung_status faltung_set_dense_strides(faltung_array* array, int32_t channels_last);

/* Options --------------------------------------------------------------------------------------*/

/* A field that keeps its initial value leaves that option as it is. */
typedef struct faltung_options {
  size_t tag;
  int32_t threads;
  int32_t tune;            /* 1 turns tuning on, and 0 turns it off. */
  int64_t workspace_limit; /* The most bytes of scratch for one call. */
  double tune_seconds;
  const char* accuracy;  /* "strict", "standard" or "fast". */
  const char* algorithm; /* A candidate's name, or "auto". */
  const char* isa;
} faltung_options;

/* clang-format off */
#define FALTUNG_OPTIONS_INIT {FALTUNG_TAG(faltung_options), 0, -1, -1, 0, NULL, NULL, NULL}
/* clang-format on */

/* Sets options for the whole process. */
faltung_status faltung_configure(const faltung_options* options);

/* Stores the number of threads that a call without options of its own uses at most. */
faltung_status faltung_get_num_threads(int32_t* threads);

/* Gives back to the system the scratch that the library keeps for later calls. */
void faltung_release_memory(void);

/* Explanations ---------------------------------------------------------------------------------*/

/* An explanation says what a call would do. Its strings live as long as it does. Given NULL, or a
 * number that is out of range, the functions that read it return NULL or 0. */
typedef struct faltung_explanation faltung_explanation;

faltung_status faltung_explain_line(const char* problem_line, faltung_explanation** explanation);
void faltung_explanation_destroy(faltung_explanation* explanation);

/* The text is the whole explanation, for people to read. */
const char* faltung_explanation_text(const faltung_explanation* explanation);
const char* faltung_explanation_problem(const faltung_explanation* explanation);
const char* faltung_explanation_algorithm(const faltung_explanation* explanation);
int32_t faltung_explanation_threads(const faltung_explanation* explanation);
size_t faltung_explanation_workspace_bytes(const faltung_explanation* explanation);

/* Every solver is a candidate. One that can run has no refusal. */
int32_t faltung_explanation_candidate_count(const faltung_explanation* explanation);
const char* faltung_candidate_algorithm(const faltung_explanation* explanation, int32_t number);
const char* faltung_candidate_refusal(const faltung_explanation* explanation, int32_t number);

/* Calls ----------------------------------------------------------------------------------------*/

/* Calls body(job, index) once for each index below `count`, on any threads and in any order, and
 * returns, on the thread that called it, when all have returned. No body waits for another. */
typedef void (*faltung_parallel_for)(void* user, int32_t count,
                                     void (*body)(void* job, int32_t index), void* job);

/* The settings of one call. NULL stands for the initial values. */
typedef struct faltung_call {
  size_t tag;

  /* The residual is added before the activation, and broadcasts to the result. A gradient takes
   * none. */
  const faltung_array* residual;

  /* A call stores out = alpha * result + beta * out. If beta is 0, `out` is not read, and if alpha
   * is 0, no operand is. */
  double alpha;
  double beta;

  const faltung_options* options;

  /* The caller's own scratch, aligned to 64 bytes. A plan that needs more gives way to one that
   * fits. */
  void* workspace;
  size_t workspace_bytes;

  /* The caller's own threads, in place of the library's. The option `threads` bounds `count`. */
  faltung_parallel_for parallel_for;
  void* parallel_user;

  /* If it is set, the call computes nothing, needs no `data`, and stores a new explanation here. */
  faltung_explanation** explain;
} faltung_call;

/* clang-format off */
#define FALTUNG_CALL_INIT {FALTUNG_TAG(faltung_call), NULL, 1, 0, NULL, NULL, 0, NULL, NULL, NULL}
/* clang-format on */

enum {
  FALTUNG_NO_ACTIVATION = 0,
  FALTUNG_RELU = 1,
  FALTUNG_RELU6 = 2,
  FALTUNG_LEAKY_RELU = 3,
  FALTUNG_GELU = 4,
  FALTUNG_SILU = 5,
  FALTUNG_HARDSWISH = 6,
  FALTUNG_SIGMOID = 7,
  FALTUNG_TANH = 8
};

/* Convolution ----------------------------------------------------------------------------------*/

enum {
  FALTUNG_PAD_ZEROS = 0,
  FALTUNG_PAD_REFLECT = 1,
  FALTUNG_PAD_REPLICATE = 2,
  FALTUNG_PAD_CIRCULAR = 3
};

/* The input is ([batch,] channels, spatial...). The weight is (out, in / groups, kernel...), or
 * (in, out / groups, kernel...) if transposed; its rank tells how many of each three numbers are
 * read, the outermost axis first. For a flipped kernel, give the weight negative strides. */
typedef struct faltung_conv_params {
  size_t tag;

  /* The bias is NULL, has one value for each output channel, or has rank 0. */
  const faltung_array* bias;

  int64_t stride[3];
  int64_t padding_low[3];
  int64_t padding_high[3];
  int64_t dilation[3];
  int64_t output_padding[3];
  int64_t groups;
  int32_t padding_mode;
  int32_t transposed;
  int32_t activation;
  int32_t pool_ceil_mode;
  double slope;           /* FALTUNG_LEAKY_RELU multiplies negative values by this. */
  int64_t pool_kernel[3]; /* The window of a max-pool after the activation. All 0 means none. */
  int64_t pool_stride[3]; /* A stride of 0 stands for the window's size. */
  int64_t pool_padding[3];
} faltung_conv_params;

/* clang-format off */
#define FALTUNG_CONV_PARAMS_INIT                                                        \
  {FALTUNG_TAG(faltung_conv_params), NULL, {1, 1, 1}, {0}, {0}, {1, 1, 1}, {0}, 1,      \
   FALTUNG_PAD_ZEROS, 0, FALTUNG_NO_ACTIVATION, 0, 0.01, {0}, {0}, {0}}
/* clang-format on */

/* In all of these, NULL `params` stand for the initial values, and `out` may overlap the operands.
 */
faltung_status faltung_conv(const faltung_array* input, const faltung_array* weight,
                            const faltung_conv_params* params, const faltung_array* out,
                            const faltung_call* call);

/* Gives `out` the result's type and shape, and dense strides that are channels-last if the input's
 * are. It reads no `data`, and leaves that of `out` alone. */
faltung_status faltung_conv_result(const faltung_array* input, const faltung_array* weight,
                                   const faltung_conv_params* params, faltung_array* out);

/* `params` describes the forward convolution, with no activation and no pool. `out` has the shape
 * of its input, of its weight, or of its bias. */
faltung_status faltung_conv_grad_input(const faltung_array* grad_output,
                                       const faltung_array* weight,
                                       const faltung_conv_params* params, const faltung_array* out,
                                       const faltung_call* call);
faltung_status faltung_conv_grad_weight(const faltung_array* grad_output,
                                        const faltung_array* input,
                                        const faltung_conv_params* params, const faltung_array* out,
                                        const faltung_call* call);
faltung_status faltung_conv_grad_bias(const faltung_array* grad_output, int32_t channel_axis,
                                      const faltung_array* out, const faltung_call* call);

/* Matrix products ------------------------------------------------------------------------------*/

typedef struct faltung_matmul_params {
  size_t tag;
  const faltung_array* bias; /* The bias is NULL, has one value for each column, or has rank 0. */
  int32_t activation;
  double slope;
} faltung_matmul_params;

/* clang-format off */
#define FALTUNG_MATMUL_PARAMS_INIT \
  {FALTUNG_TAG(faltung_matmul_params), NULL, FALTUNG_NO_ACTIVATION, 0.01}
/* clang-format on */

faltung_status faltung_matmul(const faltung_array* a, const faltung_array* b,
                              const faltung_matmul_params* params, const faltung_array* out,
                              const faltung_call* call);
faltung_status faltung_matmul_result(const faltung_array* a, const faltung_array* b,
                                     faltung_array* out);

/* Layers ---------------------------------------------------------------------------------------*/

/* A layer holds a copy of its weight and bias, which it packs once. It takes any batch and spatial
 * size. */
typedef struct faltung_layer faltung_layer;

faltung_status faltung_conv_layer_create(const faltung_array* weight,
                                         const faltung_conv_params* params, faltung_layer** layer);

/* Creates a layer that multiplies its input by the transpose of the (out, in) weight. */
faltung_status faltung_linear_layer_create(const faltung_array* weight,
                                           const faltung_matmul_params* params,
                                           faltung_layer** layer);

faltung_status faltung_layer_run(const faltung_layer* layer, const faltung_array* input,
                                 const faltung_array* out, const faltung_call* call);
faltung_status faltung_layer_result(const faltung_layer* layer, const faltung_array* input,
                                    faltung_array* out);

/* NULL is ignored. No call of the layer may be running. */
void faltung_layer_destroy(faltung_layer* layer);

/* Models ---------------------------------------------------------------------------------------*/

/* A network from an ONNX file. The strings of a model or a profile live as long as it does. Given
 * NULL, or a number that is out of range, a function without a status returns NULL or 0. */
typedef struct faltung_model faltung_model;

/* External data must lie in the model's folder, and so needs a path. The bytes are not kept. */
faltung_status faltung_model_load(const char* path, faltung_model** model);
faltung_status faltung_model_load_bytes(const void* bytes, size_t size, faltung_model** model);

/* NULL is ignored. No call of the model may be running. Its outputs and profiles stay valid. */
void faltung_model_destroy(faltung_model* model);

int32_t faltung_model_input_count(const faltung_model* model);
int32_t faltung_model_output_count(const faltung_model* model);
const char* faltung_model_input_name(const faltung_model* model, int32_t number);
const char* faltung_model_output_name(const faltung_model* model, int32_t number);

/* This stands for a size that each call chooses, and for a rank or a type that is not declared. */
enum { FALTUNG_ANY = -1 };

/* These give `declared` the type, the rank and the shape that the file declares. They set its
 * strides, to dense ones, only if all sizes are fixed, and leave its `data` alone. */
faltung_status faltung_model_input(const faltung_model* model, int32_t number,
                                   faltung_array* declared);
faltung_status faltung_model_output(const faltung_model* model, int32_t number,
                                    faltung_array* declared);

/* Makes a model with the same weights, whose input of this name has another shape. The caller
 * vouches that the exporter built none of the old sizes into the nodes. */
faltung_status faltung_model_with_shape(const faltung_model* model, const char* name, int32_t rank,
                                        const int64_t* shape, faltung_model** reshaped);

/* The results of one run. Their shapes may depend on the data, so the library allocates them. */
typedef struct faltung_outputs faltung_outputs;

/* Runs the model on its `count` inputs, in their order. Of `call`, which may be NULL, only the
 * options, the workspace and the threads may be set. */
faltung_status faltung_model_run(const faltung_model* model, const faltung_array* const* inputs,
                                 int32_t count, const faltung_call* call,
                                 faltung_outputs** outputs);

/* Makes `array` a view of an output, which is dense, and lives until the outputs are destroyed. */
faltung_status faltung_outputs_get(const faltung_outputs* outputs, int32_t number,
                                   faltung_array* array);
void faltung_outputs_destroy(faltung_outputs* outputs);

/* The times of one run. Each step is a node, with those that were fused into it. */
typedef struct faltung_profile faltung_profile;

faltung_status faltung_model_profile(const faltung_model* model, const faltung_array* const* inputs,
                                     int32_t count, const faltung_call* call,
                                     faltung_profile** profile);
void faltung_profile_destroy(faltung_profile* profile);

/* Only a convolution or a product has an algorithm, a problem line and flops; others have "" or 0.
 */
int32_t faltung_profile_step_count(const faltung_profile* profile);
const char* faltung_step_name(const faltung_profile* profile, int32_t number);
const char* faltung_step_operators(const faltung_profile* profile, int32_t number);
const char* faltung_step_algorithm(const faltung_profile* profile, int32_t number);
const char* faltung_step_problem(const faltung_profile* profile, int32_t number);
double faltung_step_flops(const faltung_profile* profile, int32_t number);
double faltung_step_seconds(const faltung_profile* profile, int32_t number);

/* Streams. A stream takes a signal in chunks of any length, and keeps its own history. Unlike all
 * other objects, it may be used by only one thread at a time. It outlives its model or layer. */
typedef struct faltung_stream faltung_stream;

/* `axis` is the inputs' axis of time, which a layer counts from the end. The stream keeps the
 * options, which may be NULL. */
faltung_status faltung_model_stream(const faltung_model* model, int32_t axis,
                                    const faltung_options* options, faltung_stream** stream);
faltung_status faltung_layer_stream(const faltung_layer* layer, int32_t axis,
                                    const faltung_options* options, faltung_stream** stream);

/* The copy has a state of its own, and shares the weights. */
faltung_status faltung_stream_copy(const faltung_stream* stream, faltung_stream** copy);
void faltung_stream_destroy(faltung_stream* stream);

/* Declares the largest chunks. Only inputs without an axis of time need their `data`. From then on,
 * if the stream was made for one thread, the next four functions neither allocate nor take a lock,
 * unless they fail. */
faltung_status faltung_stream_reserve(faltung_stream* stream, const faltung_array* const* largest,
                                      int32_t count);

/* Takes the next chunk of each of the `count` inputs, and forms the outputs that they complete. */
faltung_status faltung_stream_run(faltung_stream* stream, const faltung_array* const* chunks,
                                  int32_t count);

/* Forms the remaining outputs, with the padding at the signal's end, and starts anew. */
faltung_status faltung_stream_flush(faltung_stream* stream);

/* Makes `array` a view of one of those outputs. It is dense, may have the length 0, and lives until
 * the stream's next call. */
faltung_status faltung_stream_output(const faltung_stream* stream, int32_t number,
                                     faltung_array* array);

/* Drops the history, and starts anew. */
faltung_status faltung_stream_reset(faltung_stream* stream);

/* Gives the number of input positions by which an output may lag behind its own time. */
faltung_status faltung_stream_delay(const faltung_stream* stream, int64_t* delay);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size) */

#endif
