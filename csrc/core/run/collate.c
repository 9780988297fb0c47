#include "core/run/collate.h"

#include <stdlib.h>

#include "core/base/host.h"
#include "core/base/numbers.h"
#include "core/run/spread.h"

/* Rows of ever new structures must not fill the memory. */
#define MOST_KNOWN_PADS 256
/* A modest rate for one core: 5 GB/s. */
#define NANOSECONDS_PER_BYTE 0.2

/* The host converts a pad value once for each column, so that later batches do not need it. */
typedef struct sdbs_known_pad {
    struct sdbs_known_pad *next;
    uint64_t key;
    sdbs_pad_item item;
} known_pad;

static void forget_pads(void *collator) {
    for (known_pad *known = ((sdbs_collator *)collator)->known_pads, *next; known; known = next) {
        next = known->next;
        free(known);
    }
}

sdbs_code sdbs_collator_init(sdbs_collator *collator, sdbs_keeper *keeper, sdbs_error *error) {
    return sdbs_keep(keeper, forget_pads, collator) ? SDBS_OK : sdbs_fail_memory(error);
}

typedef struct gatherer {
    sdbs_gatherer base;
    sdbs_context *context;
    sdbs_collator *collator;
} gatherer;

static sdbs_code pad(sdbs_gatherer *base, sdbs_layout *layout, int column, bool again,
                     sdbs_pad_item *item, sdbs_error *error) {
    gatherer *self = (gatherer *)base;
    sdbs_collator *collator = self->collator;
    *item = (sdbs_pad_item){0};
    if (!collator->pad)
        return SDBS_OK;
    uint64_t key = sdbs_hash(layout->signature, (uint64_t)column * 2 + again);
    int count = 0;
    for (known_pad *known = collator->known_pads; known; known = known->next, count++) {
        if (known->key == key) {
            *item = known->item;
            return SDBS_OK;
        }
    }
    sdbs_host_enter();
    sdbs_code code =
        self->context->plan->functions->pad(collator->pad, layout, column, again, item, error);
    known_pad *new = !code && count < MOST_KNOWN_PADS ? malloc(sizeof *new) : NULL;
    if (new) {
        *new = (known_pad){collator->known_pads, key, *item};
        while (!atomic_compare_exchange_weak(&collator->known_pads, &new->next, new))
            continue;
    }
    return code;
}

static sdbs_code stack_objects(sdbs_gatherer *base, const sdbs_row *rows, int64_t count, int column,
                               void **batch, sdbs_error *error) {
    sdbs_host_enter();
    return ((gatherer *)base)
        ->context->plan->functions->stack_objects(rows, count, column, base->buffers, batch, error);
}

typedef struct shared_copy {
    sdbs_copy_rows *copy;
    void *work;
} shared_copy;

static sdbs_code copy_piece(sdbs_context *context, void *work, int64_t *first, int64_t end) {
    (void)context;
    const shared_copy *self = work;
    self->copy(self->work, *first, end);
    *first = end;
    return SDBS_OK;
}

static void share(sdbs_gatherer *base, int64_t count, int64_t row_bytes, sdbs_copy_rows *copy,
                  void *work) {
    sdbs_context *context = ((gatherer *)base)->context;
    sdbs_row_cost cost = {(double)row_bytes * NANOSECONDS_PER_BYTE, .fixed = true};
    sdbs_shared_work shared = {copy_piece, &(shared_copy){copy, work}, count, &cost,
                               .width = INT32_MAX};
    int64_t done;
    sdbs_share(context, &shared, &done);
}

static bool any_hole(const sdbs_row *rows, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (sdbs_row_is_hole(&rows[i]))
            return true;
    }
    return false;
}

static sdbs_code gather(sdbs_context *context, sdbs_collator *collator, sdbs_members members,
                        sdbs_table **batch) {
    gatherer self = {
        {context->buffers, members.length, members.padded_length, pad, stack_objects, share},
        context,
        collator};
    sdbs_code code = sdbs_gather(&self.base, members.rows, members.count, batch, context->error);
    bool packed = false;
    for (int64_t i = 0; !code && !*batch && !packed && i < members.count; i++)
        packed = members.rows[i].table && members.rows[i].table->packing;
    if (!packed || (code = sdbs_unpack(members.rows, members.count, context->error)))
        return code;
    /* A cache must not hide that `pad` names fields which its rows lack. */
    sdbs_pad_item fits = {.given = true};
    if (collator->pad && sdbs_row_has_columns(members.rows))
        code = pad(&self.base, members.rows->table->layout, -1, false, &fits, context->error);
    if (!code && fits.given)
        code = sdbs_gather(&self.base, members.rows, members.count, batch, context->error);
    return code;
}

sdbs_code sdbs_make_batch(sdbs_context *context, const sdbs_stage *stage, sdbs_collator *collator,
                          sdbs_members members, int64_t position, sdbs_block *out) {
    sdbs_code code = sdbs_block_reserve(out, 1, context->error);
    if (code)
        return code;
    sdbs_row batch = {.origin = members.rows[0].origin};
    if (members.rows[0].table && !collator->collate) {
        int64_t start = sdbs_context_begin(context, stage);
        code = gather(context, collator, members, &batch.table);
        sdbs_context_charge(context, stage, batch.table != NULL, start);
    }
    if (!code && !batch.table && !any_hole(members.rows, members.count)) {
        sdbs_host_enter();
        int64_t start = sdbs_context_begin(context, stage);
        sdbs_collator how = {collator->collate, collator->pad, members.length,
                             members.padded_length, NULL};
        code = context->plan->functions->collate(stage, &how, members.rows, members.count, position,
                                                 context->buffers, &batch.handle, context->error);
        sdbs_context_charge(context, stage, 1, start);
    }
    if (!code)
        out->rows[out->count++] = batch;
    return code;
}
