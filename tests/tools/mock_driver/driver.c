/* A libcuda.so.1 with two GPUs that run nothing. It refuses what cuda.h says a driver refuses, and
 * prints each load, launch and unload. The environment sets it up:
 *
 *   MOCK_GPU=86 MOCK_CUDA=12020     the compute capability, and the driver's version
 *   MOCK_CLUSTER=4                  the largest cluster, as in a MIG instance; 16 by default
 *   MOCK_GRIDS=1                    also prints the size of each launch
 *   MOCK_FAIL="cuLaunchKernel 700"  a function that always fails, and how
 *
 * Its types have the sizes of cuda.h's, so that a test needs no toolkit. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  INVALID_CONTEXT = 201,
  INVALID_PTX = 218,
  UNSUPPORTED_PTX_VERSION = 222,
  INVALID_HANDLE = 400,
  CONTEXT_IS_DESTROYED = 709,
  INVALID_CLUSTER_SIZE = 912,
  GPUS = 2
};

typedef struct {
  int gpu;
  unsigned long long id; /* 0 once it is destroyed. */
  int processors;        /* 0 for the whole GPU. */
} Context;

/* A module, or one of its functions. */
typedef struct {
  unsigned long long context_id;
  int shared_bytes;
  int cluster;
  const char* ptx;
} Code;

static Context primaries[GPUS] = {{0, 0}, {1, 0}};
static Context green;
static unsigned long long last_id;
static _Thread_local Context* stack[8];
static _Thread_local int depth;

static int setting(const char* name, int otherwise) {
  return getenv(name) ? atoi(getenv(name)) : otherwise;
}
static int capability(void) { return setting("MOCK_GPU", 90); }
static int version(void) { return setting("MOCK_CUDA", 13000); }

static int planted_failure(const char* function) {
  const char* planted = getenv("MOCK_FAIL");
  const size_t length = strlen(function);
  return planted && strncmp(planted, function, length) == 0 ? atoi(planted + length) : SUCCESS;
}

static int status_of(const Context* context) {
  return !context ? INVALID_CONTEXT : context->id == 0 ? CONTEXT_IS_DESTROYED : SUCCESS;
}

#define REQUIRE(condition, failure) \
  if (!(condition)) return failure
#define ANYWHERE REQUIRE(!planted_failure(__func__), planted_failure(__func__))
#define IN_CONTEXT \
  ANYWHERE;        \
  REQUIRE(!status_of(stack[depth]), status_of(stack[depth]))

int cuInit(unsigned flags) {
  ANYWHERE;
  return SUCCESS;
}

int cuDriverGetVersion(int* result) { return *result = version(), SUCCESS; }
int cuGetErrorString(int error, const char** text) { return *text = "mock", SUCCESS; }
int cuDeviceGetCount(int* count) { return *count = GPUS, SUCCESS; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, SUCCESS; }
int cuDeviceGetName(char* name, int room, int device) { return strcpy(name, "Mock"), SUCCESS; }

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  enum { MAJOR = 75, MINOR = 76 };
  *value = attribute == MAJOR ? capability() / 10 : attribute == MINOR ? capability() % 10 : 100;
  return SUCCESS;
}

int cuDevicePrimaryCtxRetain(Context** context, int device) {
  ANYWHERE;
  *context = &primaries[device];
  if ((*context)->id == 0) (*context)->id = ++last_id;
  return SUCCESS;
}

int cuDevicePrimaryCtxReset_v2(int device) { return primaries[device].id = 0, SUCCESS; }
int cuCtxGetCurrent(Context** context) { return *context = stack[depth], SUCCESS; }
int cuCtxSetCurrent(Context* context) { return stack[depth] = context, SUCCESS; }
int cuCtxPushCurrent_v2(Context* context) { return stack[++depth] = context, SUCCESS; }
int cuCtxPopCurrent_v2(Context** context) { return *context = stack[depth--], SUCCESS; }

/* The mock's own: a green context on GPU 0, whose address also serves as its stream. */
void* mock_green_context(int processors) {
  return green = (Context){0, ++last_id, processors}, &green;
}

int cuStreamGetCtx(void* stream, Context** context) {
  *context = stream == &green ? &green : stack[depth];
  return status_of(*context);
}

int cuCtxGetDevResource(Context* context, unsigned* resource, int type) {
  enum { COUNT = 24 };
  return resource[COUNT] = context->processors ? context->processors : 100, SUCCESS;
}

/* A green context's multiprocessors lie in four groups, and a cluster must lie in one. */
static int largest_cluster(void) {
  return stack[depth]->processors ? stack[depth]->processors / 4 : setting("MOCK_CLUSTER", 16);
}

int cuOccupancyMaxPotentialClusterSize(int* blocks, Code* function, const void* launch) {
  IN_CONTEXT;
  return *blocks = largest_cluster(), SUCCESS;
}

int cuCtxGetDevice(int* device) {
  IN_CONTEXT;
  return *device = stack[depth]->gpu, SUCCESS;
}

#ifndef BEFORE_CUDA_12
int cuCtxGetId(Context* context, unsigned long long* id) {
  if (!context) context = stack[depth];
  REQUIRE(!status_of(context), status_of(context));
  return *id = context->id, SUCCESS;
}

int cuTensorMapEncodeTiled(void* map, int type, uint32_t rank, void* address,
                           const uint64_t* extents, const uint64_t* strides, const uint32_t* box,
                           const uint32_t* steps, int interleave, int swizzle, int promotion,
                           int fill) {
  enum { FLOAT32 = 7 };
  const uint32_t row_bytes = box[0] * (type <= 2 ? 1U << type : type == FLOAT32 ? 4 : 8);
  REQUIRE((uintptr_t)map % 64 == 0 && (uintptr_t)address % 16 == 0, INVALID_VALUE);
  REQUIRE(rank >= 1 && rank <= 5, INVALID_VALUE);
  REQUIRE(row_bytes % 16 == 0 && row_bytes <= 16U << swizzle, INVALID_VALUE);
  for (uint32_t axis = 0; axis < rank; ++axis) {
    REQUIRE(extents[axis] >= 1 && extents[axis] <= 1ULL << 32, INVALID_VALUE);
    REQUIRE(box[axis] >= 1 && box[axis] <= 256, INVALID_VALUE);
    REQUIRE(axis == 0 || (strides[axis - 1] % 16 == 0 && strides[axis - 1] >> 40 == 0),
            INVALID_VALUE);
  }
  printf("map of %d x %d\n", (int)extents[1], (int)extents[0]);
  return SUCCESS;
}
#endif

int cuMemAlloc_v2(void** address, size_t bytes) {
  IN_CONTEXT;
  return *address = malloc(bytes), SUCCESS;
}

int cuMemFree_v2(void* address) { return free(address), SUCCESS; }

int cuMemcpyHtoD_v2(void* to, const void* from, size_t bytes) {
  IN_CONTEXT;
  return memcpy(to, from, bytes), SUCCESS;
}

int cuMemcpyDtoH_v2(void* to, const void* from, size_t bytes) {
  return cuMemcpyHtoD_v2(to, from, bytes);
}

int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  return cuMemcpyHtoD_v2(to, from, bytes);
}

int cuMemsetD8Async(void* address, unsigned char value, size_t count, void* stream) {
  IN_CONTEXT;
  return memset(address, value, count), SUCCESS;
}

int cuMemsetD32Async(uint32_t* address, uint32_t value, size_t count, void* stream) {
  IN_CONTEXT;
  while (count-- > 0) address[count] = value;
  return SUCCESS;
}

/* Never freed, so that a stale handle can still be told from a live one. */
static Code* new_code(void) {
  static Code all[4096];
  static _Atomic int count;
  Code* code = &all[count++];
  *code = (Code){stack[depth]->id, 48 << 10, 1};
  return code;
}

int cuModuleLoadDataEx(Code** module, const char* ptx, unsigned count, int* keys, void** values) {
  IN_CONTEXT;
  int major = 0, minor = 0, target = 0;
  char mark = 0;
  sscanf(strstr(ptx, ".version"), ".version %d.%d .target sm_%d%c", &major, &minor, &target, &mark);
  const int skipped = major == 8 && minor >= 6; /* CUDA 12.6 brought no PTX of its own. */
  REQUIRE(1000 * (major + 4) + 10 * (minor + skipped) <= version(), UNSUPPORTED_PTX_VERSION);
  REQUIRE(10 * major + minor >= 86 || !strstr(ptx, "sync_restrict"), INVALID_PTX);
  const char* unknown = strstr(ptx, ".exact");
  if (unknown) {
    int line = 1;
    for (const char* letter = ptx; letter < unknown; ++letter) line += *letter == '\n';
    snprintf(values[0], (size_t)values[1],
             "ptxas application ptx input, line %d; error   : Unknown modifier '.exact'\n", line);
    return INVALID_PTX;
  }
  if (strstr(ptx, ".multicast")) printf("multicast\n");
  REQUIRE(mark == 'a' ? target == capability() : target <= capability(), INVALID_PTX);
  if (!strstr(ptx, ".entry probe(")) printf("load sm_%d on %d\n", target, stack[depth]->gpu);
  *module = new_code();
  return (*module)->ptx = strdup(ptx), SUCCESS;
}

int cuModuleUnload(Code* module) {
  printf(!status_of(stack[depth]) && module->context_id == stack[depth]->id ? "unload\n"
                                                                            : "stale unload\n");
  return SUCCESS;
}

int cuModuleGetFunction(Code** function, Code* module, const char* name) {
  IN_CONTEXT;
  char heading[256];
  snprintf(heading, sizeof heading, ".entry %s(", name);
  const char* entry = strstr(module->ptx, heading);
  const char* cluster = strstr(entry, ".reqnctapercluster");
  *function = new_code();
  if (cluster && cluster < strchr(entry, '{'))
    sscanf(cluster, ".reqnctapercluster %d", &(*function)->cluster);
  return SUCCESS;
}

int cuFuncSetAttribute(Code* function, int attribute, int value) {
  enum { MOST_DYNAMIC_SHARED_BYTES = 8 };
  const int gpu = capability();
  const int kilobytes = gpu == 75                 ? 64
                        : gpu == 80 || gpu == 87  ? 163
                        : gpu >= 90 && gpu <= 110 ? 227
                                                  : 99;
  REQUIRE(attribute == MOST_DYNAMIC_SHARED_BYTES, SUCCESS);
  REQUIRE(value <= kilobytes << 10, INVALID_VALUE);
  return function->shared_bytes = value, SUCCESS;
}

int cuLaunchKernel(Code* function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                   unsigned threads, unsigned block_y, unsigned block_z, int shared_bytes,
                   void* stream, void** parameters, void** extra) {
  IN_CONTEXT;
  REQUIRE(function->context_id == stack[depth]->id, INVALID_HANDLE);
  REQUIRE(blocks >= 1 && blocks >> 31 == 0 && threads >= 1 && threads <= 1024, INVALID_VALUE);
  REQUIRE(shared_bytes <= function->shared_bytes, INVALID_VALUE);
  REQUIRE(function->cluster <= largest_cluster(), INVALID_CLUSTER_SIZE);
  printf("launch on %d\n", stack[depth]->gpu);
  if (getenv("MOCK_GRIDS")) printf("%u blocks in clusters of %d\n", blocks, function->cluster);
  return SUCCESS;
}

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  void* stream;
  const int* attribute; /* Its kind, and its value 8 bytes on. */
  unsigned attributes;
} LaunchConfig;

int cuLaunchKernelEx(const LaunchConfig* config, Code* function, void** parameters, void** extra) {
  enum { PROGRAMMATIC_STREAM_SERIALIZATION = 6 };
  REQUIRE(config->attributes == 1 && config->attribute[0] == PROGRAMMATIC_STREAM_SERIALIZATION &&
              config->attribute[2] == 1,
          INVALID_VALUE);
  if (getenv("MOCK_GRIDS")) printf("may start early\n");
  return cuLaunchKernel(function, config->grid[0], 1, 1, config->block[0], 1, 1,
                        (int)config->shared_bytes, config->stream, parameters, extra);
}

/* Every stream but the default one is being captured. */
int cuStreamIsCapturing(void* stream, int* status) { return *status = stream != NULL, SUCCESS; }

int cuStreamSynchronize(void* stream) {
  IN_CONTEXT;
  if (stream) printf("the capture is broken\n");
  return SUCCESS;
}

/* The runtime looks these up, and no test calls them. */
int cuEventCreate(void) { abort(); }
int cuEventDestroy_v2(void) { abort(); }
int cuEventRecord(void) { abort(); }
int cuEventElapsedTime(void) { abort(); }
