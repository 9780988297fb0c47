#include "core/plan/shard.h"

#include "core/base/numbers.h"

int64_t sdbs_shard_groups(const sdbs_shard *shard, int64_t rows) {
    return rows / shard->unit + (rows % shard->unit >= shard->least);
}

int64_t sdbs_shard_rounds(const sdbs_shard *shard, int64_t groups) {
    int64_t remaining = sdbs_max(0, groups - shard->offset);
    int64_t last_round = remaining % shard->count;
    bool in_last_round = shard->remainder == SDBS_PAD
                             ? last_round > 0
                             : shard->remainder == SDBS_KEEP && shard->index < last_round;
    return remaining / shard->count + in_last_round;
}

int64_t sdbs_shard_group(const sdbs_shard *shard, int64_t groups, int64_t round) {
    uint64_t group = (uint64_t)(shard->offset + round * shard->count) + (uint64_t)shard->index;
    return (int64_t)(group < (uint64_t)groups ? group : group % (uint64_t)groups);
}

int64_t sdbs_shard_length(const sdbs_shard *shard, int64_t rows) {
    int64_t groups = sdbs_shard_groups(shard, rows);
    int64_t rounds = sdbs_shard_rounds(shard, groups);
    if (rounds == 0)
        return 0;
    /* Only the input's last group can be short, and only the last round can deal it. */
    int64_t last_start = sdbs_shard_group(shard, groups, rounds - 1) * shard->unit;
    return (rounds - 1) * shard->unit + sdbs_min(shard->unit, rows - last_start);
}

int64_t sdbs_shard_round_of(const sdbs_shard *shard, int64_t position) {
    int64_t dealt = position / shard->unit - shard->offset;
    return dealt >= 0 && dealt % shard->count == shard->index ? dealt / shard->count : -1;
}

bool sdbs_shard_may_pad_with(const sdbs_shard *shard, int64_t position) {
    /* An incomplete round has at least one group, so shard i pads with one of the first i. */
    return shard->remainder == SDBS_PAD && position / shard->unit < shard->index;
}
