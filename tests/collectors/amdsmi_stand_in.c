/* Stands in for libamd_smi.so, under AMD's own Python package. The tests fill in the variables. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define MOST 16
int sessions, init_status, count, has_dri = 1, table_size, product_name_at, metrics_status[MOST];
uint64_t addresses[MOST];
/* Each release lays the table out otherwise, so the tests do that with the package's structure. */
char tables[MOST][1 << 14];

/* Handles count from 1, and all share one socket. */
int amdsmi_init(uint64_t flags) { return init_status ? init_status : (sessions++, 0); }
int amdsmi_shut_down(void) { sessions = 0; return 0; }
int amdsmi_get_socket_handles(uint32_t *n, long *out) { *n = 1; if (out) *out = 1; return 0; }
int amdsmi_get_processor_handles(long socket, uint32_t *n, long *out) {
    for (*n = 0; *n < count; ++*n) if (out) out[*n] = *n + 1;
    return 0;
}
int amdsmi_get_gpu_bdf_id(long gpu, uint64_t *id) { *id = addresses[gpu - 1]; return 0; }
/* Without access to /dev/dri, release 6.3 answers these two with whatever lay on its stack. */
int amdsmi_get_gpu_device_bdf(long gpu, uint64_t *bdf) {
    *bdf = has_dri ? addresses[gpu - 1] & 0xFFFF : 0x7FD905361930;
    return 0;
}
int amdsmi_get_gpu_device_uuid(long gpu, unsigned *size, char *text) { sprintf(text, "uuid-%ld", gpu); return 0; }
int amdsmi_get_gpu_board_info(long gpu, char *info) { strcpy(info + product_name_at, "MI300X"); return 0; }
int amdsmi_get_gpu_metrics_info(long gpu, char *table) {
    if (!metrics_status[gpu - 1]) memcpy(table, tables[gpu - 1], table_size);
    return metrics_status[gpu - 1];
}
