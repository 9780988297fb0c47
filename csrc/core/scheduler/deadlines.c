#include "core/scheduler/deadlines.h"

#include "core/base/grow.h"

static void put(sdbs_deadlines *deadlines, sdbs_task *task, int64_t place) {
    deadlines->tasks[place] = task;
    task->deadline_place = place;
}

/* Puts `task` in the empty `place`, or as far above or below it as its deadline asks. */
static void settle(sdbs_deadlines *deadlines, sdbs_task *task, int64_t place) {
    sdbs_task **tasks = deadlines->tasks;
    for (; place > 1 && task->deadline < tasks[place / 2]->deadline; place /= 2)
        put(deadlines, tasks[place / 2], place);
    for (int64_t child; (child = 2 * place) <= deadlines->count; place = child) {
        child += child < deadlines->count && tasks[child + 1]->deadline < tasks[child]->deadline;
        if (task->deadline <= tasks[child]->deadline)
            break;
        put(deadlines, tasks[child], place);
    }
    put(deadlines, task, place);
}

bool sdbs_deadlines_add(sdbs_deadlines *deadlines, sdbs_task *task) {
    if (!sdbs_grow((void *)&deadlines->tasks, &deadlines->room, deadlines->count + 2,
                   sizeof(sdbs_task *)))
        return false;
    settle(deadlines, task, ++deadlines->count);
    return true;
}

void sdbs_deadlines_remove(sdbs_deadlines *deadlines, sdbs_task *task) {
    if (!task->deadline_place)
        return;
    sdbs_task *last = deadlines->tasks[deadlines->count--];
    if (last != task)
        settle(deadlines, last, task->deadline_place);
    task->deadline_place = 0;
}

sdbs_task *sdbs_deadlines_first(const sdbs_deadlines *deadlines) {
    return deadlines->count ? deadlines->tasks[1] : NULL;
}

void sdbs_deadlines_free(sdbs_deadlines *deadlines) {
    free((void *)deadlines->tasks);
    *deadlines = (sdbs_deadlines){0};
}
