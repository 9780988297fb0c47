#include "core/base/buffers.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "core/base/host.h"
#include "core/base/lock.h"
#include "core/base/process.h"

#define SMALLEST_POOLED ((size_t)4 << 10)
#define HUGE_PAGE ((size_t)2 << 20)
#define PAGE ((size_t)4 << 10)
#define MOST_IDLE_BYTES ((size_t)256 << 20)
#define CLASSES (64 * 4)

/* Stands in the SDBS_ALIGNMENT bytes before a buffer's data. */
typedef struct header {
    struct header *next;
    sdbs_buffers *pool;
    size_t bytes; /* with the header */
    void *block;  /* if an allocator made it */
    const sdbs_buffers *asked_of;
    atomic_long references;
    unsigned size_class;
    unsigned trims;
    atomic_bool handed_over;
} header;

_Static_assert(sizeof(header) <= SDBS_ALIGNMENT, "the header must fit before the data");

struct sdbs_buffers {
    pthread_mutex_t lock;
    atomic_long references; /* owners, and buffers in use */
    atomic_long owners;
    unsigned generation;
    unsigned trims;
    size_t idle_bytes;
    header *idle[CLASSES];
    sdbs_allocator allocator;
};

/* Rounds up to one of four sizes per power of two, so that padded batches find each other's. */
static size_t round_to_class(size_t bytes, unsigned *size_class) {
    int shift = 61 - __builtin_clzl(bytes - 1);
    size_t steps = ((bytes - 1) >> shift) + 1;
    *size_class = (unsigned)((size_t)shift * 4 + steps - 5);
    return steps << shift;
}

/* Maps `bytes` on a huge page's boundary, since only aligned stretches can be huge. */
static void *map_huge(size_t bytes) {
    char *mapped =
        mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return NULL;
    size_t lead = -(uintptr_t)mapped % HUGE_PAGE;
    if (lead)
        munmap(mapped, lead);
    munmap(mapped + lead + bytes, HUGE_PAGE - lead);
#ifdef MADV_HUGEPAGE
    madvise(mapped + lead, bytes, MADV_HUGEPAGE);
#endif
    return mapped + lead;
}

static header *header_of(const void *data) {
    return (header *)((char *)data - SDBS_ALIGNMENT);
}

static header *obtain_from(const sdbs_allocator *allocator, size_t bytes) {
    void *block = NULL;
    sdbs_host_enter();
    header *buffer = allocator->allocate(allocator->source, bytes, &block);
    if (buffer)
        *buffer = (header){.bytes = bytes, .block = block};
    return buffer;
}

static header *obtain(const sdbs_buffers *pool, size_t bytes) {
    SDBS_ASSERT(!sdbs_holds_a_lock());
    if (pool && pool->allocator.allocate)
        return obtain_from(&pool->allocator, bytes);
    void *memory = NULL;
    if (bytes >= HUGE_PAGE)
        memory = map_huge(bytes);
    else if (posix_memalign(&memory, SDBS_ALIGNMENT, bytes))
        return NULL;
    if (memory)
        *(header *)memory = (header){.bytes = bytes};
    return memory;
}

static void give_back(header *buffer) {
    if (buffer->block)
        sdbs_host_release(buffer->block);
    else if (buffer->bytes >= HUGE_PAGE)
        munmap(buffer, buffer->bytes);
    else
        free(buffer);
}

static bool usable(const sdbs_buffers *pool) {
    return pool && pool->generation == sdbs_generation();
}

static void drop_reference(sdbs_buffers *pool) {
    if (atomic_fetch_sub(&pool->references, 1) == 1) {
        pthread_mutex_destroy(&pool->lock);
        sdbs_host_release(pool->allocator.source);
        free(pool);
    }
}

sdbs_buffers *sdbs_buffers_create(void) {
    sdbs_buffers *pool = calloc(1, sizeof *pool);
    if (pool) {
        pthread_mutex_init(&pool->lock, NULL);
        pool->references = pool->owners = 1;
        pool->generation = sdbs_generation();
    }
    return pool;
}

void sdbs_buffers_use(sdbs_buffers *pool, sdbs_allocator allocator) {
    pool->allocator = allocator;
}

void sdbs_buffers_retain(sdbs_buffers *pool) {
    if (usable(pool))
        pool->owners++;
}

void sdbs_buffers_release(sdbs_buffers *pool) {
    if (usable(pool) && atomic_fetch_sub(&pool->owners, 1) == 1) {
        sdbs_buffers_trim(pool);
        drop_reference(pool);
    }
}

void sdbs_buffers_trim(sdbs_buffers *pool) {
    if (!usable(pool))
        return;
    header *unwanted = NULL;
    sdbs_lock(&pool->lock);
    pool->trims++;
    pool->idle_bytes = 0;
    for (int i = 0; i < CLASSES; i++) {
        while (pool->idle[i]) {
            header *buffer = pool->idle[i];
            pool->idle[i] = buffer->next;
            buffer->next = unwanted;
            unwanted = buffer;
        }
    }
    sdbs_unlock(&pool->lock);
    while (unwanted) {
        header *buffer = unwanted;
        unwanted = buffer->next;
        give_back(buffer);
    }
}

static header *take_from(sdbs_buffers *pool, size_t bytes) {
    unsigned size_class;
    bytes = round_to_class(bytes, &size_class);
    sdbs_lock(&pool->lock);
    unsigned trims = pool->trims;
    header *buffer = pool->idle[size_class];
    if (buffer) {
        pool->idle[size_class] = buffer->next;
        pool->idle_bytes -= bytes;
    }
    sdbs_unlock(&pool->lock);
    if (!buffer && !(buffer = obtain(pool, bytes)))
        return NULL;
    buffer->pool = pool;
    buffer->size_class = size_class;
    buffer->trims = trims;
    pool->references++;
    return buffer;
}

void *sdbs_buffer_allocate(sdbs_buffers *pool, size_t bytes) {
    if (bytes > (size_t)INT64_MAX / 2)
        return NULL;
    bytes += SDBS_ALIGNMENT;
    if (bytes >= HUGE_PAGE)
        bytes += -bytes % PAGE;
    /* The C library reuses small pieces faster than a pool can. */
    bool pooled = usable(pool) && (bytes >= SMALLEST_POOLED || pool->allocator.allocate);
    header *buffer = pooled ? take_from(pool, bytes) : obtain(NULL, bytes);
    if (!buffer)
        return NULL;
    buffer->asked_of = pool;
    atomic_init(&buffer->references, 1);
    return (char *)buffer + SDBS_ALIGNMENT;
}

void *sdbs_buffer_retain(void *data) {
    atomic_fetch_add_explicit(&header_of(data)->references, 1, memory_order_relaxed);
    return data;
}

const sdbs_buffers *sdbs_buffer_pool(const void *data) {
    return header_of(data)->asked_of;
}

/* Makes the buffer idle, or frees it if the pool has enough or was trimmed since it was taken. */
static void return_to(sdbs_buffers *pool, header *buffer) {
    sdbs_lock(&pool->lock);
    bool kept =
        !buffer->handed_over && buffer->trims == pool->trims && pool->idle_bytes < MOST_IDLE_BYTES;
    if (kept) {
        buffer->next = pool->idle[buffer->size_class];
        pool->idle[buffer->size_class] = buffer;
        pool->idle_bytes += buffer->bytes;
    }
    sdbs_unlock(&pool->lock);
    if (!kept)
        give_back(buffer);
}

void sdbs_buffer_free(void *data) {
    if (!data || atomic_fetch_sub(&header_of(data)->references, 1) > 1)
        return;
    header *buffer = header_of(data);
    sdbs_buffers *pool = buffer->pool;
    if (usable(pool)) {
        return_to(pool, buffer);
        drop_reference(pool);
    } else {
        give_back(buffer);
    }
}

void *sdbs_buffer_hand_over(void *data) {
    header *buffer = header_of(data);
    if (!buffer->block || atomic_exchange(&buffer->handed_over, true) || !usable(buffer->pool))
        return buffer->block;
    header *replacement = obtain(buffer->pool, buffer->bytes);
    if (replacement) {
        replacement->size_class = buffer->size_class;
        replacement->trims = buffer->trims;
        return_to(buffer->pool, replacement);
    }
    return buffer->block;
}
