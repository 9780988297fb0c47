#include "core/files/lanes.h"

#include <stdlib.h>

#include "core/base/lock.h"
#include "core/base/numbers.h"
#include "core/base/sorted.h"
#include "core/files/group.h"
#include "core/plan/permute.h"

typedef struct sdbs_lane_chunk {
    int64_t first; /* among the rows of all the pools */
    int64_t rows;
    sdbs_pool *pool;
    int64_t number; /* in its pool */
} lane_chunk;

/* One epoch's order of the chunks. */
typedef struct sdbs_chunk_order {
    uint64_t key;
    atomic_int references;
    int64_t *chunks;  /* for each slot */
    int64_t starts[]; /* the rows before each slot, and then all rows */
} chunk_order;

sdbs_code sdbs_lanes_init(sdbs_lanes *lanes, int64_t lane_count, sdbs_pool *const *pools,
                          int pool_count, sdbs_error *error) {
    *lanes = (sdbs_lanes){.lanes = lane_count};
    pthread_mutex_init(&lanes->lock, NULL);
    size_t count = 0;
    for (int i = 0; i < pool_count; i++)
        count += (size_t)pools[i]->count;
    if (!(lanes->chunks = reallocarray(NULL, count + 1, sizeof *lanes->chunks)))
        return sdbs_fail_memory(error);
    for (int i = 0; i < pool_count; i++) {
        for (int64_t number = 0; number < pools[i]->count; number++) {
            int64_t rows = pools[i]->chunks[number].rows;
            lanes->chunks[lanes->chunk_count++] = (lane_chunk){lanes->rows, rows, pools[i], number};
            lanes->rows += rows;
        }
    }
    return SDBS_OK;
}

static void release_order(chunk_order *order) {
    if (order && --order->references == 0)
        free(order);
}

void sdbs_lanes_free(sdbs_lanes *lanes) {
    for (int i = 0; i < SDBS_KEPT_ORDERS; i++)
        release_order(lanes->orders[i]);
    free(lanes->chunks);
    pthread_mutex_destroy(&lanes->lock);
}

static chunk_order *make_order(const sdbs_lanes *lanes, uint64_t key) {
    int64_t count = lanes->chunk_count;
    chunk_order *order = malloc(sizeof *order + (2 * (size_t)count + 1) * sizeof(int64_t));
    if (!order)
        return NULL;
    order->key = key;
    atomic_init(&order->references, 1);
    order->chunks = order->starts + count + 1;
    for (int64_t slot = 0; slot < count; slot++)
        order->chunks[slot] = slot;
    sdbs_permute(key, count, order->chunks, count);
    order->starts[0] = 0;
    for (int64_t slot = 0; slot < count; slot++)
        order->starts[slot + 1] = order->starts[slot] + lanes->chunks[order->chunks[slot]].rows;
    return order;
}

static chunk_order *order_for(sdbs_lanes *lanes, uint64_t key) {
    chunk_order *order = NULL;
    sdbs_lock(&lanes->lock);
    for (int i = 0; i < SDBS_KEPT_ORDERS; i++) {
        if (lanes->orders[i] && lanes->orders[i]->key == key)
            order = lanes->orders[i];
    }
    if (!order && (order = make_order(lanes, key))) {
        release_order(lanes->orders[lanes->next_order]);
        lanes->orders[lanes->next_order] = order;
        lanes->next_order = (lanes->next_order + 1) % SDBS_KEPT_ORDERS;
    }
    if (order)
        order->references++;
    sdbs_unlock(&lanes->lock);
    return order;
}

static int64_t lane_start(const sdbs_lanes *lanes, int64_t lane) {
    return lane * (lanes->rows / lanes->lanes) + sdbs_min(lane, lanes->rows % lanes->lanes);
}

static void expect(const sdbs_lanes *lanes, const chunk_order *order, int64_t slot,
                   sdbs_when when) {
    const lane_chunk *chunk = &lanes->chunks[order->chunks[slot]];
    if (!chunk->pool->guided)
        chunk->pool->guided = true;
    sdbs_pool_expect(chunk->pool, chunk->number, when);
}

/* Waiting for an eighth of a chunk spares whoever wants just a few rows. */
static void expect_next(const sdbs_lanes *lanes, const chunk_order *order, int64_t slot,
                        int64_t position) {
    int64_t lane = position % lanes->lanes, step = position / lanes->lanes;
    int64_t start = order->starts[slot], end = order->starts[slot + 1];
    int64_t done = sdbs_min(step, lane_start(lanes, lane) + step - start);
    if (end < lane_start(lanes, lane + 1) && done >= (end - start) / 8)
        expect(lanes, order, slot + 1, SDBS_LATER);
}

sdbs_code sdbs_lanes_trace(sdbs_lanes *lanes, uint64_t key, int64_t *positions, int64_t count,
                           sdbs_error *error) {
    chunk_order *order = order_for(lanes, key);
    int64_t *slots = reallocarray(NULL, 3 * (size_t)count + 1, sizeof *slots), *grouped = NULL;
    if (order && slots) {
        for (int64_t i = 0; i < count; i++) {
            int64_t at =
                lane_start(lanes, positions[i] % lanes->lanes) + positions[i] / lanes->lanes;
            int64_t begun = sdbs_rank(order->starts, lanes->chunk_count, sizeof(int64_t), at + 1);
            slots[i] = begun > 0 ? begun - 1 : 0;
            slots[count + i] = at - order->starts[slots[i]];
        }
        grouped = sdbs_group(slots, count);
    }
    /* What is needed now is queued before what is needed next. */
    for (int64_t i = 0; grouped && i < count; i = sdbs_group_end(slots, grouped, i, count))
        expect(lanes, order, slots[grouped[i]], SDBS_NOW);
    for (int64_t first = 0, end; grouped && first < count; first = end) {
        end = sdbs_group_end(slots, grouped, first, count);
        int64_t slot = slots[grouped[first]], *rows = slots + 2 * count;
        const lane_chunk *chunk = &lanes->chunks[order->chunks[slot]];
        expect_next(lanes, order, slot, positions[grouped[end - 1]]);
        for (int64_t i = first; i < end; i++)
            rows[i] = slots[count + grouped[i]];
        sdbs_permute(sdbs_hash(key, (uint64_t)order->chunks[slot]), chunk->rows, rows + first,
                     end - first);
        for (int64_t i = first; i < end; i++)
            positions[grouped[i]] = chunk->first + rows[i];
    }
    sdbs_code code = grouped ? SDBS_OK : sdbs_fail_memory(error);
    free(grouped);
    free(slots);
    release_order(order);
    return code;
}
