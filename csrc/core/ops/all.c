/* The list of operations. */
#include "core/plan/op.h"

// clang-format off
#define EACH_OP(DO) \
    DO(apply) \
    DO(batch) \
    DO(bucket) \
    DO(cache) \
    DO(concatenate) \
    DO(expand) \
    DO(filter) \
    DO(from_tokens) \
    DO(hint) \
    DO(ignore_errors) \
    DO(map) \
    DO(mix) \
    DO(native) \
    DO(pack) \
    DO(random_map) \
    DO(range) \
    DO(records) \
    DO(remote) \
    DO(repeat) \
    DO(sample) \
    DO(select) \
    DO(sequence) \
    DO(shard) \
    DO(shuffle) \
    DO(shuffle_chunks) \
    DO(skip) \
    DO(split) \
    DO(table) \
    DO(table_chunks) \
    DO(take) \
    DO(with_valid) \
    DO(zip)
// clang-format on

#define DECLARE(name) extern const sdbs_op sdbs_##name##_op;
#define LIST(name) &sdbs_##name##_op,

EACH_OP(DECLARE)

const sdbs_op *const sdbs_ops[] = {EACH_OP(LIST) NULL};
