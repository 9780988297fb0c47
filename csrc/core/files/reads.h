/* Makes many small reads in one system call, which takes half the time of a call for each.
 *
 * This is Linux's io_submit, which for ordinary files has done the reading when it returns. */
#ifndef SDBS_FILES_READS_H
#define SDBS_FILES_READS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

#define SDBS_READS_AT_ONCE 32
#define SDBS_VECTORS_IN_A_READ 8

typedef struct sdbs_read {
    int descriptor;
    int vector_count;
    int64_t offset;
    int64_t size;
    struct iovec vectors[SDBS_VECTORS_IN_A_READ];
    bool done;
} sdbs_read;

/* Sets `done` in those that were read in full. The caller makes the others in the usual way, which
 * also tells why they failed. */
void sdbs_try_reads(sdbs_read *reads, int count);

#endif
