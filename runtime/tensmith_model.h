/* The C interface of a model compiled by tensmith.
 *
 * A library exports one function, `tensmith_model`. Everything else is reached through a table that
 * the model points to, so objects from several libraries can meet in one program.
 *
 * Compatibility: later versions only append functions, constants, and fields of the structs that
 * are marked as growing. A program built with this header works with every later library.
 *
 * Threads: a model never changes and any thread may use it. An instance serves one thread at a
 * time, but for `tensmith_instance_switch`; instances on several threads share their model's
 * weights.
 *
 * Errors: a function that can fail returns a status and, unless `error` is null, writes a message
 * there. Nothing aborts. No function keeps a pointer that it was given, unless its comment says so.
 */
#ifndef TENSMITH_MODEL_ABI_H
#define TENSMITH_MODEL_ABI_H

/* NOLINTBEGIN(modernize-*, performance-enum-size): this header is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENSMITH_ABI_VERSION 6

typedef int32_t TensmithStatus;
enum {
  TENSMITH_OK = 0,
  TENSMITH_INVALID_ARGUMENT = 1,   /* a wrong count, name, dtype, rank, size, device or pointer */
  TENSMITH_INDEX_OUT_OF_RANGE = 2, /* an index read from a tensor */
  TENSMITH_CHECK_FAILED = 3,       /* a condition that the model itself states */
  TENSMITH_OUT_OF_MEMORY = 4,
  TENSMITH_UNSUPPORTED_MACHINE = 5, /* the processor or GPU is too old for the code */
  TENSMITH_FILE_ERROR = 6,          /* a file cannot be opened, read or written */
  TENSMITH_INTERRUPTED = 7,         /* the context's poll asked to stop */
  TENSMITH_NO_DRIVER = 8,           /* the GPU's driver is missing, or too old */
  TENSMITH_NO_DEVICE = 9,           /* the driver finds no such GPU */
  TENSMITH_DEVICE_ERROR = 10        /* any other failure of the driver */
};

typedef struct TensmithError {
  char message[1024]; /* always terminated; untouched on success */
} TensmithError;

/* Element types, in the machine's byte order. A boolean is a byte that holds 0 or 1. */
enum {
  TENSMITH_BOOL = 1,
  TENSMITH_U8 = 2,
  TENSMITH_U16 = 3,
  TENSMITH_U32 = 4,
  TENSMITH_U64 = 5,
  TENSMITH_I8 = 6,
  TENSMITH_I16 = 7,
  TENSMITH_I32 = 8,
  TENSMITH_I64 = 9,
  TENSMITH_F16 = 10,
  TENSMITH_BF16 = 11,
  TENSMITH_F32 = 12,
  TENSMITH_F64 = 13,
  TENSMITH_C64 = 14,  /* two floats, the real part first */
  TENSMITH_C128 = 15, /* two doubles */
  /* ONNX's narrow types. Each element takes a byte; one of fewer bits lies in the low ones. The
   * other bits are ignored in an input, and are 0 in an output that is computed. */
  TENSMITH_F8E4M3FN = 16,
  TENSMITH_F8E4M3FNUZ = 17,
  TENSMITH_F8E5M2 = 18,
  TENSMITH_F8E5M2FNUZ = 19,
  TENSMITH_F8E8M0 = 20,
  TENSMITH_F4E2M1 = 21,
  TENSMITH_U4 = 22,
  TENSMITH_I4 = 23,
  TENSMITH_U2 = 24,
  TENSMITH_I2 = 25
};

enum { TENSMITH_DEVICE_CPU = 0, TENSMITH_DEVICE_CUDA = 1 };

/* Flags of a tensor. */
enum { TENSMITH_PROVIDED = 1 /* the library filled this struct in; see `tensmith_call` */ };

/* A view of memory. Fields left at zero mean a dense tensor on the CPU. This struct never grows. */
typedef struct TensmithTensor {
  /* The first element, aligned to its size, or if complex to a part; may be null if there is none.
   */
  void* data;
  int32_t dtype;
  int32_t rank;
  const int64_t* sizes;
  const int64_t* strides; /* in elements, of any sign; null for dense and row-major */
  int32_t device;
  int32_t device_index;
  uint64_t flags;
} TensmithTensor;

/* The type of a function that computes a custom operator, and gives 0 on success. It reads the
 * inputs and fills the outputs. All tensors are dense, and valid only during the call. */
typedef int32_t TensmithOperatorFunction(const TensmithTensor* inputs, int64_t input_count,
                                         const TensmithTensor* outputs, int64_t output_count);

/* Describes an input, output, state or parameter. It belongs to the library, and may grow. */
typedef struct TensmithTensorInfo {
  const char* name;
  int64_t dtype;
  int64_t rank;
  const int64_t* sizes;          /* -1 where a size is known only at run time */
  const char* const* size_texts; /* each size as text: "384", "batch", "2*length" */
  int64_t mutated;               /* 1 for an input that a call updates in place, else 0 */
} TensmithTensorInfo;

/* Describes an entry point. It belongs to the library, and may grow. */
typedef struct TensmithEntryInfo {
  const char* name;
  int64_t input_count;
  int64_t output_count;
  int64_t workspace_bytes; /* -1 when it depends on the inputs */
} TensmithEntryInfo;

/* Runs the tasks in [begin, end). Calls for one job that overlap in time must differ in `thread`.
 */
typedef void (*TensmithWork)(void* job, int64_t begin, int64_t end, int32_t thread);

/* Threads that a host lends. It may grow: set `size` to its sizeof. */
typedef struct TensmithPool {
  size_t size;
  void* self;
  int32_t threads; /* `thread` is in [0, threads) */
  /* Has `work` cover each of [0, tasks) once, and returns when all is done. `cycles` estimates the
   * whole job on one core. Neighbouring tasks share data. Instances may call this concurrently. */
  void (*run)(void* self, TensmithWork work, void* job, int64_t tasks, int64_t cycles);
} TensmithPool;

/* Gives outputs their memory. It may grow: set `size` to its sizeof. Runs on the calling thread. */
typedef struct TensmithAllocator {
  size_t size;
  void* self;
  void* (*allocate)(void* self, size_t bytes, size_t alignment); /* `bytes` is never 0 */
  void (*release)(void* self, void* data);                       /* used only when a call fails */
} TensmithAllocator;

/* Describes one launch of a kernel. It may grow. The names belong to the library. */
typedef struct TensmithLaunchInfo {
  const char* kernel;       /* its name in the report */
  const char* const* nodes; /* the names of the model's nodes that this launch computes */
  int64_t node_count;
  int64_t flops; /* estimates for this call's sizes; later compilers may count differently */
  int64_t bytes;
} TensmithLaunchInfo;

/* Is told before and after each kernel that a call launches, even one that fails. It may grow: set
 * `size` to its sizeof. Runs on the calling thread, and must not use the call's instance. `launch`
 * lasts until `end` returns. */
typedef struct TensmithObserver {
  size_t size;
  void* self;
  void (*begin)(void* self, const TensmithLaunchInfo* launch);
  void (*end)(void* self, const TensmithLaunchInfo* launch);
} TensmithObserver;

/* Is asked between kernels, many times a millisecond if they are small, until the call begins its
 * last updates of inputs or state; on a GPU, until its first. An answer other than 0 fails the
 * call. It may grow: set `size` to its sizeof. Runs on the calling thread, and may read or save the
 * instance's state but not otherwise use the instance. It then gets the state from before the call.
 * A mutated input, or a view of state that was taken earlier, may show the call's partial updates.
 * A library whose version is below 4 never asks. */
typedef struct TensmithPoll {
  size_t size;
  void* self;
  int32_t (*should_stop)(void* self);
} TensmithPoll;

/* Optional resources for one call. It may grow: zero it, and set `size` to its sizeof. */
typedef struct TensmithContext {
  size_t size;
  const TensmithPool* pool;           /* null: the library's own threads */
  const TensmithAllocator* allocator; /* null: the instance holds the outputs */
  /* On the instance's device, and aligned to 64 bytes; null: the instance's own. */
  void* workspace;
  size_t workspace_bytes;
  void* stream;                     /* a CUstream; null: the default one. A CPU ignores it. */
  const TensmithObserver* observer; /* null: none */
  const TensmithPoll* poll;         /* null: none */
  /* Takes the place of `allocator` for outputs on a GPU. Its memory is used on `stream`. */
  const TensmithAllocator* device_allocator;
} TensmithContext;

/* A tensor of a file whose name starts with `from` has `to` in that place, or is passed over if
 * `to` is null. Either may be empty. This struct never grows. */
typedef struct TensmithRename {
  const char* from;
  const char* to;
} TensmithRename;

/* Flags of weight files. Without the flag, each case is an error. */
enum {
  TENSMITH_ALLOW_MISSING = 1, /* a parameter that no file holds keeps its value */
  TENSMITH_ALLOW_UNKNOWN = 2  /* a tensor whose name matches no parameter is passed over */
};

/* Safetensors files with values for parameters. It may grow: zero it, and set `size` to its sizeof.
 */
typedef struct TensmithWeightFiles {
  size_t size;
  const char* const* paths; /* one file, or the shards of one checkpoint */
  int64_t path_count;
  const TensmithRename* renames; /* the first that fits a name applies */
  int64_t rename_count;
  uint64_t flags;
} TensmithWeightFiles;

typedef struct TensmithApi TensmithApi;

/* The library makes both; only their first field is public. */
typedef struct TensmithModel {
  const TensmithApi* api;
} TensmithModel;

typedef struct TensmithInstance {
  const TensmithApi* api;
} TensmithInstance;

/* The functions below document this table. It may grow: `version` tells how far it reaches. */
struct TensmithApi {
  int64_t version;
  const TensmithEntryInfo* (*entry)(const TensmithModel*, int64_t);
  const TensmithTensorInfo* (*input)(const TensmithModel*, int64_t, int64_t);
  const TensmithTensorInfo* (*output)(const TensmithModel*, int64_t, int64_t);
  const TensmithTensorInfo* (*state)(const TensmithModel*, int64_t);
  const TensmithTensorInfo* (*parameter)(const TensmithModel*, int64_t);
  const char* (*report)(const TensmithModel*);
  int64_t (*weights)(const TensmithModel*, int64_t, const void**);
  const TensmithPool* (*pool)(void);
  TensmithStatus (*model_derive)(const TensmithModel*, const char* const*, const TensmithTensor*,
                                 int64_t, const TensmithContext*, const TensmithModel**,
                                 TensmithError*);
  void (*model_release)(const TensmithModel*);
  TensmithStatus (*instance_create)(const TensmithModel*, TensmithInstance**, TensmithError*);
  void (*instance_destroy)(TensmithInstance*);
  TensmithStatus (*call)(TensmithInstance*, int64_t, const TensmithTensor*, int64_t,
                         TensmithTensor*, int64_t, const TensmithContext*, TensmithError*);
  int64_t (*workspace_needed)(const TensmithInstance*);
  TensmithStatus (*state_read)(TensmithInstance*, const char*, TensmithTensor*, TensmithError*);
  TensmithStatus (*state_write)(TensmithInstance*, const char*, const TensmithTensor*,
                                TensmithError*);
  void (*state_reset)(TensmithInstance*);
  void (*seed)(TensmithInstance*, uint64_t, uint64_t);
  /* From version 2 on: */
  TensmithStatus (*state_save)(const TensmithInstance*, const char*, TensmithError*);
  TensmithStatus (*state_load)(TensmithInstance*, const char*, TensmithError*);
  /* From version 3 on: */
  const TensmithTensorInfo* (*optional_input)(const TensmithModel*, int64_t);
  /* From version 5 on: */
  int32_t (*device)(const TensmithModel*);
  TensmithStatus (*instance_create_on)(const TensmithModel*, int32_t, TensmithInstance**,
                                       TensmithError*);
  /* From version 6 on: */
  TensmithStatus (*model_derive_from_files)(const TensmithModel*, const TensmithWeightFiles*,
                                            const TensmithContext*, const TensmithModel**,
                                            TensmithError*);
  TensmithStatus (*instance_switch)(TensmithInstance*, const TensmithModel*, TensmithError*);
};

/* The model as it was compiled. It lives for as long as the library is loaded. */
const TensmithModel* tensmith_model(void);

/* Each of these five gives null past the last index. Entry point 0 is the model's main one. */
static inline const TensmithEntryInfo* tensmith_entry(const TensmithModel* model, int64_t index) {
  return model->api->entry(model, index);
}
static inline const TensmithTensorInfo* tensmith_input(const TensmithModel* model, int64_t entry,
                                                       int64_t index) {
  return model->api->input(model, entry, index);
}
static inline const TensmithTensorInfo* tensmith_output(const TensmithModel* model, int64_t entry,
                                                        int64_t index) {
  return model->api->output(model, entry, index);
}
static inline const TensmithTensorInfo* tensmith_state(const TensmithModel* model, int64_t index) {
  return model->api->state(model, index);
}
static inline const TensmithTensorInfo* tensmith_parameter(const TensmithModel* model,
                                                           int64_t index) {
  return model->api->parameter(model, index);
}

/* The inputs that have a default, with null past the last; see `tensmith_call`. */
static inline const TensmithTensorInfo* tensmith_optional_input(const TensmithModel* model,
                                                                int64_t index) {
  if (model->api->version < 3) return NULL;
  return model->api->optional_input(model, index);
}

/* The kind of device that the model computes on. */
static inline int32_t tensmith_device(const TensmithModel* model) {
  return model->api->version < 5 ? TENSMITH_DEVICE_CPU : model->api->device(model);
}

/* The compiler's report, as JSON: target, signatures, kernels and memory. */
static inline const char* tensmith_report(const TensmithModel* model) {
  return model->api->report(model);
}

/* Points `data` at a block of the model's weights, in a private layout, for saving or pinning it.
 * Returns its size in bytes, or -1 past the last index. A derived model has the same blocks. */
static inline int64_t tensmith_weights(const TensmithModel* model, int64_t index,
                                       const void** data) {
  return model->api->weights(model, index, data);
}

/* The threads of the model's library. Give them to other libraries' calls so that all share one
 * set. They start on first use and end when this library is unloaded. */
static inline const TensmithPool* tensmith_pool(const TensmithModel* model) {
  return model->api->pool();
}

/* Makes a model in which the named parameters have new values, which are copied. Other weights are
 * shared. Large parameters that the compiler merged must be replaced together: the message names
 * the missing ones. Only the context's pool is used. Release the result. */
static inline TensmithStatus tensmith_model_derive(const TensmithModel* model,
                                                   const char* const* names,
                                                   const TensmithTensor* values, int64_t count,
                                                   const TensmithContext* context,
                                                   const TensmithModel** derived,
                                                   TensmithError* error) {
  return model->api->model_derive(model, names, values, count, context, derived, error);
}

/* A derived model is freed once its instances are gone too. Any other model, or null, is ignored.
 */
static inline void tensmith_model_release(const TensmithModel* model) {
  if (model) model->api->model_release(model);
}

/* An instance owns the model's state, the random counter and the memory that calls reuse. That of a
 * CUDA model is on the calling thread's current GPU, or else on the first. */
static inline TensmithStatus tensmith_instance_create(const TensmithModel* model,
                                                      TensmithInstance** instance,
                                                      TensmithError* error) {
  return model->api->instance_create(model, instance, error);
}

static inline void tensmith_instance_destroy(TensmithInstance* instance) {
  if (instance) instance->api->instance_destroy(instance);
}

/* Runs an entry point. `context` may be null. Once sizes have been seen, the library allocates no
 * more memory.
 *
 * Inputs may have any strides; one that is not dense is copied. A mutated input is updated in
 * place, and may overlap neither itself, another input, nor an output.
 *
 * Entry point 0 takes any number of the optional inputs, in their order, after its own. One that is
 * left out, or whose dtype is 0, has its default.
 *
 * An output with data is the caller's: its dtype and sizes are checked. It may have any strides and
 * may overlap an input, but not another output. An output whose data is null, or that has the flag
 * TENSMITH_PROVIDED, is filled in by the library, dense and with that flag. Its data then comes
 * from the context's allocator and is the caller's to free. Without an allocator the data, and in
 * either case the sizes, last until the instance's next call returns; they may be inputs to it.
 *
 * A CUDA model takes each tensor in host memory or on the instance's GPU. The `device` of an output
 * that the library fills in says where it is wanted. The work goes on the context's stream. When
 * the call returns, tensors in host memory are done with, and those on the GPU are in the stream's
 * order.
 *
 * After a failure, outputs hold nothing of use. Inputs and state are unchanged, unless a GPU's
 * driver failed while they were being updated. */
static inline TensmithStatus tensmith_call(TensmithInstance* instance, int64_t entry,
                                           const TensmithTensor* inputs, int64_t input_count,
                                           TensmithTensor* outputs, int64_t output_count,
                                           const TensmithContext* context, TensmithError* error) {
  return instance->api->call(instance, entry, inputs, input_count, outputs, output_count, context,
                             error);
}

/* The bytes of workspace that the last call asked for, even if it failed for lack of them. */
static inline int64_t tensmith_workspace_needed(const TensmithInstance* instance) {
  return instance->api->workspace_needed(instance);
}

/* Copies a state into `value`. If that has no data, or the flag TENSMITH_PROVIDED, it becomes a
 * view of the state instead, on the instance's device, which lasts as long as the instance. */
static inline TensmithStatus tensmith_state_read(TensmithInstance* instance, const char* name,
                                                 TensmithTensor* value, TensmithError* error) {
  return instance->api->state_read(instance, name, value, error);
}

static inline TensmithStatus tensmith_state_write(TensmithInstance* instance, const char* name,
                                                  const TensmithTensor* value,
                                                  TensmithError* error) {
  return instance->api->state_write(instance, name, value, error);
}

/* Gives all state its initial value, and sets the random counter to 0. */
static inline void tensmith_state_reset(TensmithInstance* instance) {
  instance->api->state_reset(instance);
}

/* Sets the seed and the counter that random operators draw from. Both start at 0, and each call
 * that succeeds adds 1 to the counter. A model that draws shows the two as the state
 * "tensmith.random". */
static inline void tensmith_seed(TensmithInstance* instance, uint64_t seed, uint64_t counter) {
  instance->api->seed(instance, seed, counter);
}

/* Not for callers: what a function gives for a library that is older than it. */
static inline TensmithStatus tensmith_detail_too_old(TensmithError* error) {
  static const char text[] = "this library was made by an older tensmith; compile the model again";
  size_t i;
  for (i = 0; error && i < sizeof text; ++i) error->message[i] = text[i];
  return TENSMITH_INVALID_ARGUMENT;
}

/* Makes an instance on the GPU of that number. A model for the CPU takes only 0. */
static inline TensmithStatus tensmith_instance_create_on(const TensmithModel* model,
                                                         int32_t device_index,
                                                         TensmithInstance** instance,
                                                         TensmithError* error) {
  if (model->api->version < 5) return tensmith_detail_too_old(error);
  return model->api->instance_create_on(model, device_index, instance, error);
}

/* Writes all state to a safetensors file, under the states' names. The file appears whole or not
 * at all; after a failure, one that was there before is unchanged. */
static inline TensmithStatus tensmith_state_save(const TensmithInstance* instance, const char* path,
                                                 TensmithError* error) {
  if (instance->api->version < 2) return tensmith_detail_too_old(error);
  return instance->api->state_save(instance, path, error);
}

/* Reads all state from a safetensors file, which must hold each state, with its dtype and sizes,
 * and no other tensor. After a failure, the state is unchanged. */
static inline TensmithStatus tensmith_state_load(TensmithInstance* instance, const char* path,
                                                 TensmithError* error) {
  if (instance->api->version < 2) return tensmith_detail_too_old(error);
  return instance->api->state_load(instance, path, error);
}

/* As `tensmith_model_derive`, with the values from files, which are closed on return. A tensor has
 * its parameter's sizes and dtype, except that f16, bf16, f32 and f64 are converted to each other.
 * Tensors for one parameter, such as tied weights, must be equal. Whatever the flags, it is an
 * error if no tensor matches a parameter. */
static inline TensmithStatus tensmith_model_derive_from_files(const TensmithModel* model,
                                                              const TensmithWeightFiles* files,
                                                              const TensmithContext* context,
                                                              const TensmithModel** derived,
                                                              TensmithError* error) {
  if (model->api->version < 6) return tensmith_detail_too_old(error);
  return model->api->model_derive_from_files(model, files, context, derived, error);
}

/* Gives an instance the weights of another model of its library, and keeps its state. Any thread
 * may do so, even during a call: that call ends with the weights that it began with, and every
 * later one has the new. The instance lets go of the old model now, or as that call returns. A CUDA
 * model is uploaded here; an instance whose calls were captured into a graph is refused. After a
 * failure nothing has changed. */
static inline TensmithStatus tensmith_instance_switch(TensmithInstance* instance,
                                                      const TensmithModel* model,
                                                      TensmithError* error) {
  if (instance->api->version < 6) return tensmith_detail_too_old(error);
  return instance->api->instance_switch(instance, model, error);
}

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size) */

#endif
