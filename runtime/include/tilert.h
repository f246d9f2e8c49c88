/* Tile's runtime: launches compiled kernels from C99 or C++. See docs/c-api.md.
 *
 * Any number of threads may call these functions at once. None of them changes the calling thread's
 * CUDA context, and the NVIDIA driver is opened only when a tensor on a GPU is first seen. */
#ifndef TILERT_H
#define TILERT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tilert/dlpack.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add failures. */
typedef enum tilert_status {
  TILERT_OK = 0,
  TILERT_INVALID_ARGUMENT = 1, /* A wrong name, type, shape or option, or a `require` that fails. */
  TILERT_INVALID_MODULE = 2,   /* Not from tilec, damaged, or from a newer Tile. */
  TILERT_DEVICE_ERROR = 3,     /* No driver, no such GPU, or a call of the driver failed. */
  TILERT_KERNEL_FAILED = 4,    /* An `assert` failed, or printed values were lost. */
  TILERT_OUT_OF_MEMORY = 5,    /* The host's or the GPU's. */
  TILERT_INTERNAL_ERROR = 6,   /* A bug in Tile. */
  TILERT_STATUS_MAX = 0x7FFFFFFF /* Never returned: it makes the type hold every later value. */
} tilert_status;

/* The text of this thread's last failure, valid until its next one. */
const char* tilert_error(void);

/* The kernels of one compilation. A header from `tilec --emit object` declares one. */
typedef struct tilert_module tilert_module;

/* Copies the contents of a .ptx file from tilec. */
tilert_status tilert_load(const char* ptx, size_t bytes, tilert_module** module);
/* Does nothing for null, or for an object's module. No launch may be running or captured. */
void tilert_unload(tilert_module* module);

typedef enum tilert_kind {
  TILERT_TENSOR = 1,
  TILERT_INT = 2, /* Also for a bool, and for a size. */
  TILERT_UINT = 3,
  TILERT_FLOAT = 4,
  TILERT_KIND_MAX = 0x7FFFFFFF /* No kind: it fixes the type's size. */
} tilert_kind;

typedef struct tilert_argument {
  tilert_kind kind;
  union {
    const DLTensor* tensor;
    int64_t i;
    uint64_t u;
    double f;
  } value;
} tilert_argument;

/* Start from zeros, which are the defaults. */
typedef struct tilert_options {
  void* stream; /* A CUstream or cudaStream_t. */
  /* Where to run. By default on the GPU that a tensor is on, or else on the CPU. */
  DLDevice device;

  /* Memory on that device, aligned to 16 bytes. A pipeline needs it, and a kernel may be faster. */
  void* workspace;
  size_t workspace_bytes;
  /* If set, nothing runs: it receives the bytes of workspace that the launch needs. */
  size_t* workspace_query;

  /* Memory on that device, aligned to 8 bytes, for what `print` and `assert` report: 32 bytes, and
   * 32 more for each value. Without it, the launch of a kernel that has either waits for it. */
  void* report;
  size_t report_bytes;
  /* Receives what a kernel prints, in place of standard output. */
  void (*print)(const char* text, size_t bytes, void* print_context);
  void* print_context;

  /* Memory on that device, aligned to 16 bytes, which `k.forward` fills and `k.backward` reads. */
  void* saved;
  size_t saved_bytes;
  /* If set, nothing runs: it receives the bytes that those two need there. */
  size_t* saved_query;

  uint64_t reserved[5];
} tilert_options;

/* The arguments are the kernel's parameters in order, then each size that is not the whole extent
 * of any axis. An optional tensor and `options` may be null. On the CPU the kernel has run when
 * this returns. */
tilert_status tilert_launch(tilert_module* module, const char* kernel,
                            const tilert_argument* arguments, size_t count,
                            const tilert_options* options);

/* Does what `length` launches would, in no order, so none may write what another touches.
 * `arguments` has `count` for each in turn. Code from `tilec --each` takes them in one launch on a
 * GPU. */
tilert_status tilert_launch_each(tilert_module* module, const char* kernel,
                                 const tilert_argument* arguments, size_t count, size_t length,
                                 const tilert_options* options);

/* After a launch with `options->report`: waits for the stream, hands over what the kernel printed,
 * and fails if an `assert` did. `options->device` must be set. */
tilert_status tilert_read_report(tilert_module* module, const char* kernel,
                                 const tilert_options* options);

#define TILERT_DEFINE_ARGUMENT(name, type, its_kind, member) \
  static inline tilert_argument name(type value) {           \
    tilert_argument argument;                                \
    argument.kind = its_kind;                                \
    argument.value.member = value;                           \
    return argument;                                         \
  }
TILERT_DEFINE_ARGUMENT(tilert_tensor, const DLTensor*, TILERT_TENSOR, tensor)
TILERT_DEFINE_ARGUMENT(tilert_int, int64_t, TILERT_INT, i)
TILERT_DEFINE_ARGUMENT(tilert_uint, uint64_t, TILERT_UINT, u)
TILERT_DEFINE_ARGUMENT(tilert_float, double, TILERT_FLOAT, f)
#undef TILERT_DEFINE_ARGUMENT

#ifdef __cplusplus
}
#endif

#endif
