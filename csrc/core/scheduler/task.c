#include "core/scheduler/task.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/host.h"
#include "core/base/lock.h"
#include "core/base/numbers.h"
#include "core/base/wait.h"

sdbs_task *sdbs_task_create(sdbs_extent extent, int64_t piece_size) {
    int64_t count = sdbs_divide_up(extent.rows, piece_size);
    sdbs_task *task =
        malloc(sdbs_add_capped(sizeof *task, sdbs_multiply_capped(count, sizeof(sdbs_piece))));
    if (!task)
        return NULL;
    *task = (sdbs_task){.deadline = SDBS_NEVER,
                        .created = NAN,
                        .unfinished_pieces = count,
                        .references = 1,
                        .size = extent.rows,
                        .length = extent.length,
                        .piece_count = count};
    for (int64_t i = 0; i < count; i++) {
        int64_t size = sdbs_min(piece_size, extent.rows);
        /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): with no rows, the sizes are equal. */
        int64_t tokens = size == extent.rows ? extent.tokens : extent.tokens / extent.rows * size;
        task->pieces[i] =
            (sdbs_piece){.task = task, .start = i * piece_size, .size = size, .tokens = tokens};
        extent.rows -= size;
        extent.tokens -= tokens;
    }
    pthread_mutex_init(&task->lock, NULL);
    sdbs_condition_init(&task->told);
    return task;
}

void sdbs_task_retain(sdbs_task *task) {
    task->references++;
}

void sdbs_task_release(sdbs_task *task) {
    if (--task->references)
        return;
    pthread_cond_destroy(&task->told);
    pthread_mutex_destroy(&task->lock);
    free(task);
}

void sdbs_task_tell(sdbs_task *task, sdbs_news news) {
    sdbs_lock(&task->lock);
    task->news |= news;
    sdbs_unlock(&task->lock);
    /* After unlocking, or the listener would wake only to sleep on the lock. */
    pthread_cond_broadcast(&task->told);
}

bool sdbs_task_heard(const sdbs_task *task, sdbs_news news) {
    return task->news & news;
}

sdbs_code sdbs_task_listen(sdbs_task *task, sdbs_news news, sdbs_error *error) {
    sdbs_host_leave();
    sdbs_code code = SDBS_OK;
    sdbs_waiter waiter = {.deadline = SDBS_NEVER};
    sdbs_lock(&task->lock);
    while (!sdbs_task_heard(task, news) && !sdbs_task_heard(task, SDBS_TASK_ANSWERED) && !code)
        code = sdbs_wait(&waiter, &task->told, &task->lock, error);
    sdbs_unlock(&task->lock);
    return code;
}
