/* host FILE.ptx STEP...: uses libtilert on the mock driver, and prints each failure. A step is
 * "use N" or "reset N" for GPU N's primary context, "current", "capture", "buffer", "read",
 * "threads", "unload", "green N" or "stream N" for a green context of N multiprocessors or just its
 * stream, "managed N" to launch `fill` on managed memory with the id N, "KERNEL N" to launch a
 * kernel without parameters on GPU N, or "*KERNEL N" for a list of N such launches on GPU 0. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <tilert.h>

int cuDevicePrimaryCtxRetain(void** context, int device);
int cuDevicePrimaryCtxReset_v2(int device);
int cuCtxSetCurrent(void* context);
int cuCtxGetDevice(int* device);
void* mock_green_context(int processors);

static char ptx[1 << 20];
static uint64_t report[4];
static tilert_module* module;
static tilert_options options;

static void* launch_on_both(void* unused) {
  for (int i = 0; i < 100; ++i) {
    const tilert_options own = {.device = {kDLCUDA, i % 2}};
    tilert_launch(module, "quiet", NULL, 0, &own);
  }
  return unused;
}

static void launch_from_threads(void) {
  pthread_t threads[8];
  for (int i = 0; i < 8; ++i) pthread_create(&threads[i], NULL, launch_on_both, NULL);
  for (int i = 0; i < 8; ++i) pthread_join(threads[i], NULL);
}

static tilert_status launch_on_managed_memory(int id) {
  static _Alignas(16) float data[1 << 17];
  int64_t length = sizeof data / sizeof *data;
  const DLTensor tensor = {data, {kDLCUDAManaged, id}, 1, {kDLFloat, 32, 1}, &length, NULL, 0};
  const tilert_argument argument = tilert_tensor(&tensor);
  return tilert_launch(module, "fill", &argument, 1, &options);
}

static tilert_status step(const char* word, int gpu) {
  void* context = NULL;
  if (strcmp(word, "use") == 0) {
    cuDevicePrimaryCtxRetain(&context, gpu);
    cuCtxSetCurrent(context);
  } else if (strcmp(word, "reset") == 0) {
    cuDevicePrimaryCtxReset_v2(gpu);
  } else if (strcmp(word, "green") == 0) {
    cuCtxSetCurrent(mock_green_context(gpu));
  } else if (strcmp(word, "stream") == 0) {
    options.stream = mock_green_context(gpu);
  } else if (strcmp(word, "managed") == 0) {
    return launch_on_managed_memory(gpu);
  } else if (strcmp(word, "current") == 0) {
    printf("current %d\n", cuCtxGetDevice(&gpu) == 0 ? gpu : -1);
  } else if (strcmp(word, "capture") == 0) {
    options.stream = &options;
  } else if (strcmp(word, "buffer") == 0) {
    options.report = report;
    options.report_bytes = sizeof report;
  } else if (strcmp(word, "read") == 0) {
    return tilert_read_report(module, "talk", &options);
  } else if (strcmp(word, "threads") == 0) {
    launch_from_threads();
  } else if (strcmp(word, "unload") == 0) {
    tilert_unload(module);
  } else if (word[0] == '*') {
    options.device = (DLDevice){kDLCUDA, 0};
    return tilert_launch_each(module, word + 1, NULL, 0, (size_t)gpu, &options);
  } else {
    options.device = (DLDevice){kDLCUDA, gpu};
    return tilert_launch(module, word, NULL, 0, &options);
  }
  return TILERT_OK;
}

int main(int count, char** words) {
  if (tilert_load(ptx, fread(ptx, 1, sizeof ptx, fopen(words[1], "rb")), &module)) return 1;
  for (int i = 2; i < count; ++i) {
    char word[16] = "";
    int gpu = 0;
    sscanf(words[i], "%15s %d", word, &gpu);
    const tilert_status status = step(word, gpu);
    if (status != TILERT_OK) printf("status %d: %s\n", (int)status, tilert_error());
  }
  return 0;
}
