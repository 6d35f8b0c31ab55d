// Stands in for libcuda.so.1. It is compiled against the real cuda.h, which fixes each function's
// name and types. Its "device" memory faults when the CPU touches it, as a GPU's does, and a copy
// happens only when its stream is waited for.
#include <cuda.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Two devices. The memory of the first has a context. That of the second has none, as in a pool.
#define DEVICE_BYTES (8 << 20)
#define CONTEXT_OF(device) ((CUcontext)(uintptr_t)(0x100 + (device)))
#define MOST_COPIES 4096

static char contents[2 * DEVICE_BYTES], *addresses;
static _Thread_local CUcontext current;
static _Thread_local struct { void *to; const void *from; size_t bytes; } queued[MOST_COPIES];
static _Thread_local int queued_count;

atomic_int queries, retained, pushed, failure, delay_microseconds;

char *stand_in_addresses(void) {
  if (!addresses) addresses = mmap(0, sizeof contents, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return addresses;
}

char *stand_in_contents(void) { return contents; }

static int device_of(CUdeviceptr pointer) {
  uintptr_t offset = pointer - (uintptr_t)addresses;
  return addresses && offset < sizeof contents ? (int)(offset / DEVICE_BYTES) : -2;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *names, void **values, CUdeviceptr pointer) {
  int device = device_of(pointer);
  queries++;
  for (unsigned at = 0; at < count; at++) switch (names[at]) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(unsigned *)values[at] = device < 0 ? 0 : CU_MEMORYTYPE_DEVICE; break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)values[at] = device; break;
    case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)values[at] = device == 0 ? CONTEXT_OF(0) : 0; break;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) { *device = ordinal; return CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { *context = CONTEXT_OF(device); retained++; return CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRelease(CUdevice device) { retained--; return CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { current = context; pushed++; return CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *context) { *context = current; current = 0; pushed--; return CUDA_SUCCESS; }

static CUresult queue(CUdeviceptr pointer, void *to, const void *from, size_t bytes) {
  int device = device_of(pointer);
  if (device < 0 || device_of(pointer + bytes - 1) != device) return CUDA_ERROR_INVALID_VALUE;
  if (current != CONTEXT_OF(device)) return CUDA_ERROR_INVALID_CONTEXT;
  if (queued_count == MOST_COPIES) return CUDA_ERROR_OUT_OF_MEMORY;
  char *on_device = contents + (pointer - (uintptr_t)addresses);
  queued[queued_count].to = to ? to : on_device;
  queued[queued_count].from = from ? from : on_device;
  queued[queued_count++].bytes = bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) { return queue(from, to, 0, bytes); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) { return queue(to, 0, from, bytes); }

CUresult cuStreamSynchronize(CUstream stream) {
  if (!current) return CUDA_ERROR_INVALID_CONTEXT;
  usleep(delay_microseconds);
  for (int at = 0; at < queued_count && !failure; at++) memcpy(queued[at].to, queued[at].from, queued[at].bytes);
  queued_count = 0;
  return failure;
}
