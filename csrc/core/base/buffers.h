/* Aligned memory for batches, reused because touching fresh pages costs more than the copy.
 *
 * A pool hands back the buffer that was freed last, which is the likeliest to be in the
 * processor's cache. A buffer may outlive its pool, and be freed by any thread or after a fork. */
#ifndef SDBS_BASE_BUFFERS_H
#define SDBS_BASE_BUFFERS_H

#include <stddef.h>

#define SDBS_ALIGNMENT 64

typedef struct sdbs_buffers sdbs_buffers;

/* Another source of memory, such as pinned memory. It is called inside the host. */
typedef struct sdbs_allocator {
    /* Gives the address of `bytes` bytes, and in `*block` the host object that owns them; or NULL.
     */
    void *(*allocate)(void *source, size_t bytes, void **block);
    void *source; /* a handle, which the pool takes over */
} sdbs_allocator;

/* NULL if out of memory. */
sdbs_buffers *sdbs_buffers_create(void);
/* Call it before the pool is used. Getting and freeing its buffers may then enter the host. */
void sdbs_buffers_use(sdbs_buffers *pool, sdbs_allocator allocator);
void sdbs_buffers_retain(sdbs_buffers *pool);
void sdbs_buffers_release(sdbs_buffers *pool);
/* Frees the idle buffers, and those now in use as they come back. */
void sdbs_buffers_trim(sdbs_buffers *pool);

/* `pool` may be NULL, for memory that is not reused. NULL if out of memory. */
void *sdbs_buffer_allocate(sdbs_buffers *pool, size_t bytes);
/* A buffer is counted by reference. Each of these two takes the address that it was given. */
void *sdbs_buffer_retain(void *data);
void sdbs_buffer_free(void *data);

/* The pool that the buffer was asked of. */
const sdbs_buffers *sdbs_buffer_pool(const void *data);

/* Inside the host. Hands a buffer back to its allocator for good: the pool never uses it again,
 * since only the allocator knows when a device has finished reading it. The pool gets a new buffer
 * in its place now, so that no other thread needs the host for one later. Returns the buffer's
 * block, borrowed, or NULL if it has none. */
void *sdbs_buffer_hand_over(void *data);

#endif
