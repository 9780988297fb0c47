#include "core/plan/rewrite.h"

#include <stdlib.h>

static void keep(sdbs_rewrite *out, int index) {
    out->stages[out->count++] = (sdbs_rewritten){.kept = index};
}

static void insert(sdbs_rewrite *out, sdbs_shard shard) {
    out->stages[out->count++] = (sdbs_rewritten){.kept = -1, .shard = shard};
}

static void by_data(const sdbs_plan *plan, sdbs_shard shard, sdbs_rewrite *out) {
    const sdbs_stage *after = sdbs_plan_root(plan);
    while (after->op->move_shard(after, &shard))
        after = after->inputs[0];
    for (int i = 0; i < plan->count; i++) {
        keep(out, i);
        if (i == after->index)
            insert(out, shard);
    }
}

/* The stage whose output is the list of files that starts at `source`. Stages that choose among
 * the files count as part of the list: a split that ran on each rank's share would cut differently
 * from the same split elsewhere, and leak validation files into training. */
static const sdbs_stage *file_list(const sdbs_plan *plan, const sdbs_stage *source) {
    const sdbs_stage *split = source, *chosen = source;
    for (int i = source->index + 1; i < plan->count; i++) {
        const sdbs_stage *stage = &plan->stages[i];
        sdbs_role role = stage->traits.role;
        if (stage->input_count == 1 && role == SDBS_READS_FILES)
            return chosen;
        if (stage->input_count != 1 || !stage->indexed || role == SDBS_GROUPS_ROWS)
            break;
        if (role == SDBS_HOLDS_OUT || role == SDBS_NAMES_ROWS)
            split = chosen = stage;
        if (role == SDBS_CHOOSES_ROWS)
            chosen = stage;
    }
    return split;
}

static sdbs_code by_file(const sdbs_plan *plan, sdbs_shard shard, sdbs_rewrite *out,
                         sdbs_error *error) {
    const sdbs_stage *list = NULL;
    int dealt = -1; /* the latest stage that a shard follows */
    for (int i = 0; i < plan->count; i++) {
        const sdbs_stage *stage = &plan->stages[i];
        if (stage->input_count == 0) {
            if (stage->traits.role != SDBS_LISTS_FILES)
                return sdbs_fail(error, SDBS_UNSHARDABLE,
                                 "policy \"file\" needs every source to be files, and %s is not: "
                                 "use policy \"data\"",
                                 stage->name);
            list = file_list(plan, stage);
            if (!list->unsized && list->length < shard.count)
                return sdbs_fail(error, SDBS_UNSHARDABLE,
                                 "policy \"file\" needs a file for each of %lld shards, and %s has "
                                 "%lld: write more files, or use policy \"data\"",
                                 (long long)shard.count, stage->name, (long long)list->length);
        }
        if (stage->traits.role == SDBS_NAMES_ROWS && dealt >= stage->first)
            return sdbs_fail(error, SDBS_UNSHARDABLE,
                             "%s goes by positions among all the records, which policy \"file\" "
                             "would change: use policy \"data\"",
                             stage->name);
        keep(out, i);
        if (stage == list) {
            insert(out, shard);
            dealt = i;
        }
    }
    return SDBS_OK;
}

static sdbs_code by_hint(const sdbs_plan *plan, sdbs_shard shard, sdbs_rewrite *out,
                         sdbs_error *error) {
    bool found = false;
    for (int i = 0; i < plan->count; i++) {
        bool hint = plan->stages[i].traits.role == SDBS_MARKS_SHARD;
        found |= hint;
        if (hint)
            insert(out, shard);
        else
            keep(out, i);
    }
    return found ? SDBS_OK
                 : sdbs_fail(error, SDBS_UNSHARDABLE,
                             "policy \"hint\" found no shard_hint() in the graph: add one where "
                             "the data should be divided");
}

sdbs_code sdbs_rewrite_for_shard(const sdbs_plan *plan, sdbs_policy policy, sdbs_shard shard,
                                 sdbs_rewrite *out, sdbs_error *error) {
    *out = (sdbs_rewrite){.policy = policy};
    if (policy != SDBS_BY_DATA && shard.remainder != SDBS_KEEP)
        return sdbs_fail(error, SDBS_UNSHARDABLE,
                         "remainder \"%s\" needs policy \"data\", the only one under which a rank "
                         "knows how much the others have",
                         shard.remainder == SDBS_DROP ? "drop" : "pad");
    if (!(out->stages = calloc(2 * (size_t)plan->count, sizeof *out->stages)))
        return sdbs_fail_memory(error);
    if (policy == SDBS_BY_HINT)
        return by_hint(plan, shard, out, error);
    if (policy != SDBS_BY_DATA) {
        sdbs_code code = by_file(plan, shard, out, error);
        out->policy = SDBS_BY_FILE;
        if (!code || policy == SDBS_BY_FILE)
            return code;
        sdbs_error_clear(error);
    }
    out->policy = SDBS_BY_DATA;
    out->count = 0;
    by_data(plan, shard, out);
    return SDBS_OK;
}
