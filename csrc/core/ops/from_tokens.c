/* Arrays of token ids that lie in mapped files. Its rows point into them, and copy nothing. */
#include "core/base/wait.h"
#include "core/run/cursor.h"
#include "core/sequences/token_files.h"

typedef struct tokens {
    const sdbs_token_files *files; /* NULL until the plan is bound to run */
    int64_t count;
    sdbs_layout *layout;
} tokens;

static sdbs_traits traits(const sdbs_stage *stage) {
    (void)stage;
    return (sdbs_traits){.randomness = SDBS_NOT_RANDOM,
                         .origins = SDBS_KEEPS_ORIGINS,
                         .effort = SDBS_MOVES_ROWS,
                         .role = SDBS_NO_ROLE};
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    tokens *self = stage->own;
    const sdbs_token_files *files = self->files;
    stage->length = files ? files->elements : self->count;
    if (!files)
        return SDBS_OK;
    stage->row_bytes = files->count ? files->files[0].window * files->item_bytes : 0;
    self->layout = sdbs_layout_new();
    sdbs_layout_add_leaf(self->layout, (sdbs_name){0},
                         sdbs_numbers_type(files->is_signed ? 'i' : 'u', files->item_bytes, 1));
    self->layout = sdbs_layout_finish(self->layout);
    return self->layout && sdbs_keep(&stage->keeper, sdbs_layout_release, self->layout)
               ? SDBS_OK
               : sdbs_fail_memory(error);
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    (void)epoch_key;
    const tokens *self = stage->own;
    sdbs_table *table = sdbs_table_new(self->layout);
    sdbs_cell *cells = table ? sdbs_keep_memory(&table->keeper, count, sizeof *cells) : NULL;
    if (!cells) {
        sdbs_table_release(table);
        return sdbs_fail_memory(context->error);
    }
    int64_t start = sdbs_now(), found = count;
    sdbs_code code = sdbs_token_files_find(self->files, positions, &found, cells, context->error);
    table->columns[0] = (sdbs_column){.storage = SDBS_CELLS, .cells = cells};
    sdbs_table_finish(table);
    sdbs_code added = sdbs_block_add_table(out, table, positions, found, context->error);
    sdbs_table_release(table);
    sdbs_context_charge(context, stage, found, start);
    return added ? added : code;
}

const sdbs_token_files *sdbs_token_files_of(const sdbs_stage *stage) {
    return stage->op->eval == eval ? ((const tokens *)stage->own)->files : NULL;
}

const sdbs_op sdbs_from_tokens_op = {
    .name = "from_tokens",
    .arity = SDBS_NO_INPUT,
    .parameters = (const sdbs_parameter[]){SDBS_PARAMETER(POINTER, tokens, files),
                                           SDBS_PARAMETER(INTEGER, tokens, count),
                                           {0}},
    .size = sizeof(tokens),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &sdbs_never_a_stream,
    .move_shard = sdbs_shard_stays,
};
