#include "core/rows/landing.h"

#include <stdlib.h>

#include "core/base/numbers.h"

/* The buffer of one column of the batch. */
typedef struct sdbs_strip {
    struct sdbs_strip *next;
    const void *maker;
    int column;
    int64_t row_bytes;
    char *buffer;
} strip;

static strip *find(strip *first, const strip *wanted) {
    while (first && (first->maker != wanted->maker || first->column != wanted->column))
        first = first->next;
    return first;
}

static void free_strip(strip *old) {
    sdbs_buffer_free(old->buffer);
    free(old);
}

/* Takes no lock, since getting a buffer may enter the host. NULL if out of memory. */
static strip *find_or_add(sdbs_landing *landing, strip wanted) {
    wanted.next = landing->strips;
    strip *found = find(wanted.next, &wanted), *new = found ? NULL : malloc(sizeof *new);
    if (!new)
        return found;
    *new = wanted;
    new->buffer = sdbs_buffer_allocate(
        landing->buffers, (size_t)sdbs_multiply_capped(landing->size, wanted.row_bytes));
    while (new->buffer && !found) {
        if (atomic_compare_exchange_strong(&landing->strips, &new->next, new))
            return new;
        found = find(new->next, &wanted);
    }
    free_strip(new);
    return found;
}

bool sdbs_table_make_room(sdbs_table *table, int index, const int64_t *shape, int64_t count,
                          const sdbs_block *block, int64_t first, const void *maker) {
    if (!sdbs_table_set_fixed(table, index, NULL, shape))
        return false;
    sdbs_column *column = &table->columns[index];
    sdbs_landing *landing = block ? block->landing : NULL;
    if (landing && block->landing_offset + first + count <= landing->size) {
        const strip *shared = find_or_add(
            landing, (strip){.maker = maker, .column = index, .row_bytes = column->row_bytes});
        if (!shared)
            return false;
        if (shared->row_bytes == column->row_bytes) {
            column->buffer = sdbs_buffer_retain(shared->buffer);
            column->data = shared->buffer + (block->landing_offset + first) * column->row_bytes;
            return true;
        }
    }
    column->data = column->buffer =
        sdbs_buffer_allocate(NULL, (size_t)sdbs_multiply_capped(count, column->row_bytes));
    return column->buffer != NULL;
}

void sdbs_landing_clear(sdbs_landing *landing) {
    for (strip *old = landing->strips, *next; old; old = next) {
        next = old->next;
        free_strip(old);
    }
    atomic_store_explicit(&landing->strips, NULL, memory_order_relaxed);
}
