/* Launches the kernel of softmax.mlir through the driver API, with its cluster dimensions. It needs no Python to run.
 *
 *   redsched-opt examples/softmax.mlir --target=sm_90a --emit=ptx -o softmax.ptx
 *   cc examples/launch.c -I/usr/local/cuda/include -L/usr/local/cuda/lib64/stubs -lcuda -lm -o launch
 *   ./launch softmax.ptx
 */
#include <cuda.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 16, COLUMNS = 131072 };
static uint16_t x[ROWS][COLUMNS], y[ROWS][COLUMNS]; /* bfloat16, which is the upper half of a float */

static void stop(const char *where, const char *cause) {
  fprintf(stderr, "%s: %s\n", where, cause);
  exit(1);
}

static void check(CUresult status, const char *call) {
  const char *cause = "unknown error";
  if (status == CUDA_SUCCESS) return;
  cuGetErrorString(status, &cause);
  stop(call, cause);
}
#define CHECK(call) check(call, #call)

typedef union { float number; uint32_t bits; } Float;
static double widen(uint16_t value) { return (Float){.bits = (uint32_t)value << 16}.number; }
static uint16_t narrow(float value) { return (Float){.number = value}.bits >> 16; }

int main(int count, char **words) {
  char *ptx = NULL;
  size_t room = 0;
  FILE *file = count == 2 ? fopen(words[1], "r") : NULL;
  if (!file || getdelim(&ptx, &room, 0, file) < 0) stop(words[0], "name one readable file, the PTX of softmax.mlir");

  /* The comment at the top of the PTX gives the launch. s0 is the number of rows. */
  CUlaunchAttribute cluster = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {1, 1, 1}};
  CUlaunchConfig config = {.gridDimY = 1, .gridDimZ = 1, .attrs = &cluster, .numAttrs = 1};
  const char *launch = strstr(ptx, "// Launch 1: red_softmax(x, result0, int64 s0)");
  const char *form = "%*[^\n] // grid ((s0 * %u), 1, 1), block (%u, %u, %u), cluster (%u, 1, 1), %u bytes";
  if (!launch || sscanf(launch, form, &config.gridDimX, &config.blockDimX, &config.blockDimY, &config.blockDimZ,
                        &cluster.value.clusterDim.x, &config.sharedMemBytes) != 6)
    stop(words[1], "this is not a clustered kernel of softmax.mlir");
  config.gridDimX *= ROWS;

  CUdevice device;
  CUcontext context;
  CUmodule module;
  CUfunction kernel;
  CHECK(cuInit(0));
  CHECK(cuDeviceGet(&device, 0));
  CHECK(cuDevicePrimaryCtxRetain(&context, device));
  CHECK(cuCtxSetCurrent(context));
  CHECK(cuModuleLoadData(&module, ptx));
  CHECK(cuModuleGetFunction(&kernel, module, "red_softmax"));
  /* A kernel must opt in to more than 48 KiB of shared memory, and to clusters of more than 8 blocks. */
  CHECK(cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)config.sharedMemBytes));
  CHECK(cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));

  for (int row = 0; row < ROWS; row++)
    for (int column = 0; column < COLUMNS; column++) x[row][column] = narrow(8.0f * rand() / RAND_MAX);
  CUdeviceptr input, output;
  int64_t rows = ROWS;
  CHECK(cuMemAlloc(&input, sizeof x));
  CHECK(cuMemAlloc(&output, sizeof y));
  CHECK(cuMemcpyHtoD(input, x, sizeof x));
  CHECK(cuLaunchKernelEx(&config, kernel, (void *[]){&input, &output, &rows}, NULL));
  CHECK(cuMemcpyDtoH(y, output, sizeof y));

  for (int row = 0; row < ROWS; row++) {
    double total = 0;
    for (int column = 0; column < COLUMNS; column++) total += exp(widen(x[row][column]));
    for (int column = 0; column < COLUMNS; column++)
      if (!(fabs(widen(y[row][column]) * total / exp(widen(x[row][column])) - 1) < 1.0 / 128))
        stop(words[1], "a probability is wrong");
  }
  printf("%d rows are right, from clusters of %u blocks\n", ROWS, cluster.value.clusterDim.x);
  return 0;
}
