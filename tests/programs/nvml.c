// A stand-in for libnvidia-ml.so.1 with two GPUs, whose minor numbers are in the reverse order.
// NVML_MODE=hang|fail|blind breaks it, and with NVML_MODE=lost GPU 0 has fallen off the bus.
// NVML_PID is listed on GPU 0, as a compute client unless NVML_MODE=graphics|mps.
// Each GPU uses 3 MiB, and GPU 0 a GiB more for as long as the file NVML_BUSY exists.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, GPU_IS_LOST = 15, UNKNOWN = 999 };
struct memory { unsigned version; unsigned long long total, reserved, free, used; };
struct process { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; };

static int mode(const char *name) { return getenv("NVML_MODE") && !strcmp(getenv("NVML_MODE"), name); }

int nvmlInitWithFlags(unsigned flags) {
  while (mode("hang")) pause();
  return mode("fail") ? UNKNOWN : SUCCESS;
}
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 2, SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) {
  return *handle = index + 1, mode("lost") && !index ? GPU_IS_LOST : SUCCESS;
}
int nvmlDeviceGetMinorNumber(long handle, unsigned *minor) { return *minor = 2 - handle, SUCCESS; }
int nvmlDeviceGetUUID(long handle, char *uuid, unsigned size) { return snprintf(uuid, size, "GPU-%ld-abc", handle - 1), SUCCESS; }

int nvmlDeviceGetMemoryInfo_v2(long handle, struct memory *memory) {
  int busy = handle == 1 && getenv("NVML_BUSY") && !access(getenv("NVML_BUSY"), F_OK);
  memory->reserved = 500ULL << 20;
  memory->used = (busy ? 1027ULL : 3ULL) << 20;
  return mode("blind") ? NOT_SUPPORTED : SUCCESS;
}

static int list(int is_this_kind, long handle, unsigned *count, struct process *processes) {
  unsigned room = *count;
  if (!(*count = is_this_kind && handle == 1 && getenv("NVML_PID"))) return SUCCESS;
  if (!room) return INSUFFICIENT_SIZE;
  processes[0] = (struct process){atoi(getenv("NVML_PID"))};
  return SUCCESS;
}

#define LIST(kind, is_this_kind) \
  int nvmlDeviceGet##kind##RunningProcesses_v3(long handle, unsigned *count, struct process *processes) { \
    return list(is_this_kind, handle, count, processes); \
  }
LIST(Compute, !mode("graphics") && !mode("mps"))
LIST(Graphics, mode("graphics"))
LIST(MPSCompute, mode("mps"))
