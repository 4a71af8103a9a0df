/* Stands in for libnvidia-ml.so.1: two GPUs or -DGPUS, whose state the tests set through the variables below. */
#include <stdio.h>

#ifndef GPUS
#define GPUS 2
#endif

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, TOO_SMALL = 7, NO_DRIVER = 9, LOST = 15 };
int sessions, no_driver, second_is_lost, ecc_errors, links_down;

typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } pci_info;
typedef struct { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; } process;

/* Handles count from 1. The second GPU is in MIG mode, and reports no utilisation. */
#define GET(name, type, value) int name(long gpu, type *out) { *out = value; return OK; }
#define GET_OF(name, type, value) int name(long gpu, int which, type *out) { *out = value; return OK; }

int nvmlInitWithFlags(unsigned flags) { return no_driver ? NO_DRIVER : (sessions++, OK); }
int nvmlShutdown(void) { sessions--; return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = GPUS; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *gpu) {
    *gpu = index + 1;
    return index == 1 && second_is_lost ? LOST : OK;
}
int nvmlDeviceGetPciInfo_v3(long gpu, pci_info *pci) {
    unsigned bus = GPUS > 2 ? 16 * gpu - 14 : gpu == 1 ? 0x1A : 0x9B;
    snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:%02X:00.0", bus);
    return OK;
}
int nvmlDeviceGetUUID(long gpu, char *text, unsigned size) { snprintf(text, size, "GPU-%ld", gpu); return OK; }
int nvmlDeviceGetName(long gpu, char *text, unsigned size) { snprintf(text, size, "Stand-in"); return OK; }
int nvmlDeviceGetUtilizationRates(long gpu, unsigned *rates) { rates[0] = 97; return gpu == 1 ? OK : NOT_SUPPORTED; }
GET(nvmlDeviceGetMinorNumber, unsigned, GPUS - gpu)
GET(nvmlDeviceGetPowerUsage, unsigned, 612500)
/* Only the name that older drivers have. */
GET(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, gpu == 1 ? 0x4 : 0x40)
GET(nvmlDeviceGetCurrPcieLinkGeneration, unsigned, 5)
GET(nvmlDeviceGetCurrPcieLinkWidth, unsigned, 16 / gpu)
GET_OF(nvmlDeviceGetClockInfo, unsigned, which == 1 ? 1980 / gpu : 0)
GET_OF(nvmlDeviceGetTemperature, unsigned, 61)
int nvmlDeviceGetTotalEccErrors(long gpu, int type, int counter, unsigned long long *total) {
    *total = type == 1 && counter == 0 && gpu == 1 ? ecc_errors : 0;
    return OK;
}
int nvmlDeviceGetNvLinkState(long gpu, unsigned link, unsigned *up) {
    *up = link >= links_down;
    return gpu == 2 ? NOT_SUPPORTED : link < 4 ? OK : INVALID_ARGUMENT;
}
int nvmlDeviceGetComputeRunningProcesses_v3(long gpu, unsigned *count, process *processes) {
    if (!processes) { *count = 1; return TOO_SMALL; }
    *count = 1;
    processes[0].pid = 100 + gpu;
    return OK;
}
