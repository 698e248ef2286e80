/* Loading and running compiled modules from C, on DLPack tensors. Any thread may call any of these,
 * and many may call one function at once. A module is native code: load only what you trust. */
#ifndef KILN_C_API_H
#define KILN_C_API_H

#include <dlpack/dlpack.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C. */

typedef enum {
  KILN_OK,
  KILN_VALUE_ERROR,    /* A bad shape, size or option, or a failed check. */
  KILN_TYPE_ERROR,     /* A bad dtype, or the wrong number of tensors. */
  KILN_INDEX_ERROR,    /* An index out of range. */
  KILN_SYNTAX_ERROR,   /* Only from compiling. */
  KILN_FILE_ERROR,     /* A module that is missing, unreadable or damaged. */
  KILN_DEVICE_ERROR,   /* A device, driver or library that is missing or has failed. */
  KILN_OUT_OF_MEMORY,  /* The call can be repeated once memory is free. */
  KILN_INTERNAL_ERROR, /* A bug in Kiln. */
  KILN_CANCELLED       /* By kiln_cancel. No state has changed. */
} KilnStatus;

/* The message of this thread's last failure, valid until its next. */
const char* kiln_last_error(void);

typedef struct KilnFunction KilnFunction;

/* From a .kmod file, from the bytes of one, or by name from a cache. `device` is a name such as
 * "cuda:1", or NULL for the best target that this machine has. `cache` is written as KILN_CACHE is,
 * or NULL for that. On failure `*function` is NULL. */
KilnStatus kiln_load(const char* path, const char* device, KilnFunction** function);
KilnStatus kiln_load_bytes(const void* bytes, size_t size, const char* device,
                           KilnFunction** function);
KilnStatus kiln_load_named(const char* name, const char* cache, const char* device,
                           KilnFunction** function);
/* Takes NULL too. */
void kiln_free(KilnFunction* function);

typedef enum {
  KILN_ARGUMENT, /* Only read. All outputs have this role too. */
  KILN_STATE,    /* Holds its next value after a call that succeeds. */
  KILN_DONATED   /* A call may overwrite it, and an allocated result may lie in its memory. */
} KilnRole;

typedef struct {
  const char* name;
  DLDataType dtype;
  DLDevice device;
  int32_t ndim;
  const int64_t* shape; /* -1 where a size is dynamic. */
  KilnRole role;
} KilnPort;

/* Each returns an array that lives as long as the function, and sets `*count` to its length. */
const KilnPort* kiln_inputs(const KilnFunction* function, size_t* count);
const KilnPort* kiln_outputs(const KilnFunction* function, size_t* count);
/* The same for the names of what a machine needs to run it, beside Kiln and glibc: any of
 * "CUDA driver", "OpenBLAS", "OpenCL driver", "cuBLAS" and "cuSOLVER". */
const char* const* kiln_libraries(const KilnFunction* function, size_t* count);

/* Runs the function, writing into the caller's tensors. Each is dense and row-major, and on its
 * port's device or on the host.
 *
 * With a NULL `stream` the call comes after the work in CUDA's default stream, and returns when
 * the results are ready. With a CUstream of the device's primary context it is ordered in that, and
 * waits only for results on the host and for checks, such as those of indices. */
KilnStatus kiln_call(const KilnFunction* function, const DLTensor* inputs, size_t input_count,
                     const DLTensor* outputs, size_t output_count, void* stream);

/* The same, with results that Kiln allocates, as those whose size depends on data need. Call each
 * one's deleter once all your work on it has finished. On failure they are all NULL. */
KilnStatus kiln_call_allocating(const KilnFunction* function, const DLTensor* inputs,
                                size_t input_count, DLManagedTensorVersioned** outputs,
                                size_t output_count, void* stream);

/* Stops calls from another thread, or from a signal handler. */
typedef struct KilnCancellation KilnCancellation;

/* NULL if there is no memory. Free it only when no thread obeys it. */
KilnCancellation* kiln_cancellation_new(void);
void kiln_cancellation_free(KilnCancellation* cancellation);
/* From now on this thread's calls obey `cancellation`, or with NULL, none. */
void kiln_obey(const KilnCancellation* cancellation);
/* The calls that obey it return KILN_CANCELLED, until it is reset. Both are async-signal-safe. */
void kiln_cancel(KilnCancellation* cancellation);
void kiln_cancellation_reset(KilnCancellation* cancellation);

/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */
#ifdef __cplusplus
}
#endif

#endif
