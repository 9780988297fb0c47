#include "core/plan/op.h"

#include <string.h>

const sdbs_parameter sdbs_no_parameters[] = {{0}};

sdbs_code sdbs_same_as_input(sdbs_stage *stage, sdbs_error *error) {
    (void)stage, (void)error;
    return SDBS_OK;
}

bool sdbs_shard_moves_up(const sdbs_stage *stage, sdbs_shard *shard) {
    (void)stage, (void)shard;
    return true;
}

bool sdbs_shard_stays(const sdbs_stage *stage, sdbs_shard *shard) {
    (void)stage, (void)shard;
    return false;
}

const sdbs_op *sdbs_op_named(const char *name) {
    const sdbs_op *const *op = sdbs_ops;
    while (*op && strcmp((*op)->name, name) != 0)
        op++;
    return *op;
}

static sdbs_code lacks(const sdbs_op *op, const char *field, sdbs_error *error) {
    return field ? sdbs_fail(error, SDBS_INVALID, "the operation '%s' does not declare its %s",
                             op->name ? op->name : "", field)
                 : SDBS_OK;
}

sdbs_code sdbs_op_check(const sdbs_op *op, sdbs_error *error) {
    int ways_to_stream = (op->cursor != NULL) + (op->transform != NULL) + (op->grouping != NULL);
    const char *missing = !op->name                           ? "name"
                          : !op->arity                        ? "arity"
                          : !op->parameters                   ? "parameters"
                          : op->parameters->name && !op->size ? "size"
                          : !op->traits                       ? "traits"
                          : !op->measure                      ? "measure"
                          : !op->eval                         ? "eval"
                          : ways_to_stream != 1               ? "one cursor, transform or grouping"
                          : !op->move_shard                   ? "move_shard"
                                                              : NULL;
    return lacks(op, missing, error);
}

sdbs_code sdbs_traits_check(const sdbs_op *op, sdbs_traits traits, sdbs_error *error) {
    const char *missing = !traits.randomness ? "randomness"
                          : !traits.origins  ? "origins"
                          : !traits.effort   ? "effort"
                          : !traits.role     ? "role"
                                             : NULL;
    return lacks(op, missing, error);
}
