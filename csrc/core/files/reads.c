#include "core/files/reads.h"

#ifdef __linux__
#include <errno.h>
#include <linux/aio_abi.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/base/process.h"

/* Fewer reads do not repay the two calls. */
#define FEWEST 4
/* A machine has only some 2,000 contexts of our size, for all its programs. */
#define MOST_CONTEXTS 16

/* Contexts are kept for the life of the process, since closing one takes tens of milliseconds. */
typedef struct context {
    atomic_bool taken;
    bool tried;
    unsigned generation;  /* a forked child needs its own */
    aio_context_t handle; /* 0 if the system gave none */
} context;

static context contexts[MOST_CONTEXTS];

static context *take_context(void) {
    for (context *one = contexts; one < contexts + MOST_CONTEXTS; one++) {
        if (one->taken || atomic_exchange(&one->taken, true))
            continue;
        if (!one->tried || one->generation != sdbs_generation()) {
            one->tried = true;
            one->generation = sdbs_generation();
            one->handle = 0;
            syscall(SYS_io_setup, SDBS_READS_AT_ONCE, &one->handle);
        }
        return one;
    }
    return NULL;
}

static struct iocb request_for(const sdbs_read *read, int number) {
    bool is_plain = read->vector_count == 1;
    return (struct iocb){
        .aio_data = (uint64_t)number,
        .aio_lio_opcode = is_plain ? IOCB_CMD_PREAD : IOCB_CMD_PREADV,
        .aio_fildes = (uint32_t)read->descriptor,
        .aio_buf = (uintptr_t)(is_plain ? read->vectors[0].iov_base : read->vectors),
        .aio_nbytes = is_plain ? read->vectors[0].iov_len : (uint64_t)read->vector_count,
        .aio_offset = read->offset,
    };
}

void sdbs_try_reads(sdbs_read *reads, int count) {
    context *own = count >= FEWEST ? take_context() : NULL;
    if (!own)
        return;
    struct iocb requests[SDBS_READS_AT_ONCE], *list[SDBS_READS_AT_ONCE];
    struct io_event results[SDBS_READS_AT_ONCE] = {0};
    for (int i = 0; i < count; i++) {
        requests[i] = request_for(&reads[i], i);
        list[i] = &requests[i];
    }
    long left = own->handle ? syscall(SYS_io_submit, own->handle, (long)count, list) : 0;
    while (left > 0) {
        long got = syscall(SYS_io_getevents, own->handle, left, left, results, NULL);
        if (got < 0 && errno != EINTR) {
            /* This waits for the reads, and keeps their results from reaching a later caller. */
            syscall(SYS_io_destroy, own->handle);
            own->handle = 0;
            break;
        }
        for (long i = 0; i < got; i++, left--)
            reads[results[i].data].done = results[i].res == reads[results[i].data].size;
    }
    own->taken = false;
}
#else
void sdbs_try_reads(sdbs_read *reads, int count) {
    (void)reads, (void)count;
}
#endif
