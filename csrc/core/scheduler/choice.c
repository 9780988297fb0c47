#include "core/scheduler/choice.h"

#include "core/base/lock.h"
#include "core/base/numbers.h"
#include "core/base/wait.h"

typedef struct rank {
    bool urgent;
    int64_t priority;
    double created; /* less what its fullness is worth */
    int64_t submitted;
} rank;

int sdbs_free_places(const sdbs_scheduler *scheduler) {
    return scheduler->stats.controller.limit - scheduler->busy;
}

/* A blocked thread lends its place, but only to the batches that such threads wait for. */
static bool has_place(const sdbs_queue *queue, bool urgent) {
    const sdbs_scheduler *scheduler = queue->scheduler;
    if (queue->options.replicas)
        return queue->idle_replicas > 0;
    return sdbs_free_places(scheduler) + (urgent ? scheduler->blocked : 0) > 0;
}

bool sdbs_has_any_place(const sdbs_scheduler *scheduler) {
    for (const sdbs_queue *queue = scheduler->queues; queue; queue = queue->next) {
        if (has_place(queue, true))
            return true;
    }
    return false;
}

bool sdbs_lane_is_full(const sdbs_queue *queue, const sdbs_lane *lane) {
    const sdbs_batch_limits *limits = &queue->options.limits;
    return lane->admitted.rows >= limits->rows || lane->admitted.tokens >= limits->tokens;
}

/* A queue that is out of room cannot let more company in, so it waits for none. */
static int64_t ready_at(const sdbs_queue *queue, const sdbs_lane *lane) {
    const sdbs_line *line = &queue->line;
    if (!queue->options.max_wait || queue->closed || sdbs_lane_is_full(queue, lane) ||
        line->held.first || line->admitted_rows >= line->room)
        return 0;
    int64_t ready = SDBS_NEVER;
    for (const sdbs_piece *piece = lane->admitted.first; piece; piece = piece->next) {
        const sdbs_task *task = piece->task;
        ready = sdbs_min(ready, sdbs_add_capped(task->submitted, queue->options.max_wait));
        if (task->deadline != SDBS_NEVER)
            ready = sdbs_min(ready, task->submitted / 2 + task->deadline / 2);
    }
    return ready;
}

static rank rank_of(const sdbs_queue *queue, const sdbs_piece *leader) {
    int64_t most = queue->options.limits.rows;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a queue is ranked only with a leader. */
    double fullness = (double)sdbs_min(leader->lane->admitted.rows, most) / (double)most;
    const sdbs_task *task = leader->task;
    return (rank){leader->urgent, queue->options.priority + task->priority,
                  task->created - queue->scheduler->options.full_batch_boost * fullness,
                  task->submitted};
}

static bool goes_before(rank a, rank b) {
    if (a.urgent != b.urgent)
        return a.urgent;
    if (a.priority != b.priority)
        return a.priority > b.priority;
    return a.created != b.created ? a.created < b.created : a.submitted < b.submitted;
}

static void consider(sdbs_choice *best, sdbs_queue *queue, sdbs_piece *leader) {
    if (!best->leader || goes_before(rank_of(queue, leader), rank_of(best->queue, best->leader))) {
        best->queue = queue;
        best->leader = leader;
    }
}

sdbs_choice sdbs_choose(const sdbs_scheduler *scheduler, int64_t now) {
    SDBS_ASSERT(sdbs_holds(&scheduler->threads.lock));
    sdbs_choice best = {.ready_at = SDBS_NEVER};
    for (sdbs_queue *queue = scheduler->queues; queue; queue = queue->next) {
        if (queue->line.urgent_pieces && has_place(queue, true)) {
            consider(&best, queue, sdbs_line_urgent(&queue->line));
        } else if (has_place(queue, false)) {
            for (const sdbs_lane *lane = queue->line.lanes; lane; lane = lane->next) {
                int64_t ready = lane->admitted.first ? ready_at(queue, lane) : SDBS_NEVER;
                if (ready > now)
                    best.ready_at = sdbs_min(best.ready_at, ready);
                else
                    consider(&best, queue, lane->admitted.first);
            }
        }
    }
    return best;
}
