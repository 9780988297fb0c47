/* Random operations on a line and its deadlines, checked against recounts of what they hold. */
#include "core/base/wait.h"
#include "core/scheduler/deadlines.h"
#include "core/scheduler/forming.h"
#include "core/scheduler/recent.h"

#include "check.h"

enum { TASKS = 300, KINDS = 3, LONGEST = 20 };

typedef struct world {
    uint64_t seed;
    int64_t priorities;
    sdbs_batch_limits limits;
    sdbs_line line;
    sdbs_deadlines deadlines;
    sdbs_task *tasks[TASKS];
    int count;
} world;

static int64_t check_list(const sdbs_pieces *list, bool held) {
    int64_t rows = 0, tokens = 0;
    for (const sdbs_piece *piece = list->first; piece; piece = piece->next) {
        CHECK(piece->held == held && piece->task->kind == piece->lane->kind);
        CHECK(held || piece->task->state != SDBS_TASK_HELD);
        CHECK(piece->next ? piece->next->previous == piece : list->last == piece);
        CHECK(!piece->next || piece->task->priority >= piece->next->task->priority);
        if (piece->next && piece->task->priority == piece->next->task->priority)
            CHECK(piece->task->submitted <= piece->next->task->submitted);
        rows += piece->size;
        tokens += piece->tokens;
    }
    CHECK(rows == list->rows && tokens == list->tokens);
    return rows;
}

static int64_t room_for(const world *w, int64_t priority) {
    int64_t room = w->line.room;
    for (int i = 0; i < w->count; i++) {
        const sdbs_task *task = w->tasks[i];
        for (int64_t j = 0; j < task->piece_count && task->priority >= priority; j++)
            room -= task->pieces[j].lane && !task->pieces[j].held ? task->pieces[j].size : 0;
    }
    return sdbs_min(room, SDBS_MOST_ROOMS * w->line.room - w->line.admitted_rows);
}

static void check_counts(const world *w) {
    const sdbs_line *line = &w->line;
    int64_t rows = 0, enqueued = 0, earliest = SDBS_NEVER;
    for (const sdbs_lane *lane = line->lanes; lane; lane = lane->next)
        rows += check_list(&lane->admitted, false);
    CHECK(rows == line->admitted_rows && rows <= SDBS_MOST_ROOMS * line->room);
    rows += check_list(&line->held, true);
    CHECK(!line->held.first ||
          line->held.first->size > room_for(w, line->held.first->task->priority));
    for (int i = 0; i < w->count; i++) {
        const sdbs_task *task = w->tasks[i];
        enqueued += task->state == SDBS_TASK_ENQUEUED;
        if (task->state < SDBS_TASK_STARTED)
            earliest = sdbs_min(earliest, task->deadline);
        for (int64_t j = 0; j < task->piece_count; j++)
            rows -= task->pieces[j].lane ? task->pieces[j].size : 0;
    }
    CHECK(rows == 0 && enqueued == line->enqueued_tasks);
    const sdbs_task *due = sdbs_deadlines_first(&w->deadlines);
    CHECK(earliest == (due ? due->deadline : SDBS_NEVER));
}

static void add(world *w) {
    int64_t length = random_below(&w->seed, LONGEST), most = sdbs_most_rows(&w->limits, length);
    int64_t rows = random_below(&w->seed, 2) ? 1 : 1 + random_below(&w->seed, 3 * most);
    sdbs_task *task = sdbs_task_create((sdbs_extent){rows, length, rows * length}, most);
    CHECK(task);
    task->kind = random_below(&w->seed, KINDS);
    task->priority = random_below(&w->seed, w->priorities);
    task->submitted = w->count;
    if (random_below(&w->seed, 2)) {
        task->deadline = random_below(&w->seed, 1000);
        CHECK(sdbs_deadlines_add(&w->deadlines, task));
    }
    int64_t capacity = sdbs_line_capacity(&w->line, task->priority);
    CHECK(capacity == 0 || capacity == room_for(w, task->priority));
    CHECK(sdbs_line_add(&w->line, task));
    CHECK((rows <= capacity) == !task->pieces[task->piece_count - 1].held);
    w->tasks[w->count++] = task;
}

static void take(world *w, sdbs_lane *lane) {
    sdbs_piece *leader = lane->admitted.first;
    int64_t count = sdbs_form_batch(&w->limits, leader, w->limits.rows), rows = 0, length = 0;
    const sdbs_piece *left = leader;
    while (left && left->chosen)
        left = left->next;
    sdbs_piece *pieces = sdbs_line_take(&w->line, lane, count);
    CHECK(pieces == leader);
    int64_t leading_length = 1;
    for (; pieces; pieces = pieces->next, count--) {
        rows += pieces->size;
        length = sdbs_max(length, pieces->task->length);
        if (pieces->task->priority == leader->task->priority)
            leading_length = sdbs_max(leading_length, length);
        CHECK(pieces->task->kind == leader->task->kind);
        sdbs_deadlines_remove(&w->deadlines, pieces->task);
    }
    CHECK(count == 0 && rows <= w->limits.rows);
    CHECK(sdbs_rows_run(&w->limits, rows) * length <= w->limits.tokens);
    CHECK(w->limits.by_length ? length <= leading_length
                              : !left || rows + left->size > w->limits.rows);
}

static void withdraw(world *w, sdbs_task *task) {
    int64_t waiting = task->waiting_pieces;
    sdbs_deadlines_remove(&w->deadlines, task);
    CHECK(sdbs_line_remove(&w->line, task) == waiting && !task->waiting_pieces);
    task->state = SDBS_TASK_FINISHED;
}

static void operate(world *w) {
    int64_t operation = random_below(&w->seed, 10);
    sdbs_task *any = w->count ? w->tasks[random_below(&w->seed, w->count)] : NULL;
    sdbs_lane *lane = w->line.lanes;
    while (lane && (!lane->admitted.first || random_below(&w->seed, 2)))
        lane = lane->next;
    if (operation < 6 && w->count < TASKS)
        add(w);
    else if (operation < 8 && lane)
        take(w, lane);
    else if (operation == 8 && sdbs_deadlines_first(&w->deadlines))
        withdraw(w, sdbs_deadlines_first(&w->deadlines));
    else if (any && any->waiting_pieces)
        withdraw(w, any);
}

static void counts_match_after_any_operations(void) {
    static const int64_t sizes[] = {2, 4, 8};
    for (uint64_t round = 0; round < 48; round++) {
        world w = {.seed = round << 32, .priorities = (int64_t[]){1, 3, 1000}[round % 3]};
        w.limits.rows = 1 + random_below(&w.seed, 8);
        w.limits.by_length = round % 2;
        w.limits.tokens = round % 2 ? 2 * LONGEST + random_below(&w.seed, 60) : INT64_MAX;
        w.limits.sizes = random_below(&w.seed, 2) ? sizes : NULL;
        w.line.room = w.limits.rows * (1 + random_below(&w.seed, 4));
        while (w.count < TASKS || w.line.lanes) {
            operate(&w);
            check_counts(&w);
        }
        CHECK(sdbs_line_capacity(&w.line, 0) == w.line.room);
        while (w.count)
            sdbs_task_release(w.tasks[--w.count]);
        sdbs_deadlines_free(&w.deadlines);
    }
}

static void the_recent_past_is_bounded_in_batches_and_in_time(void) {
    sdbs_recent recent = {0};
    int64_t now = 1000 * SDBS_SECOND;
    sdbs_recent_at(&recent, now)[SDBS_RECENT_LOST]++;
    for (int batches = 1; batches <= 101; batches++) {
        sdbs_recent_at(&recent, now)[SDBS_RECENT_BATCHES]++;
        CHECK(sdbs_recent_sum(&recent, SDBS_RECENT_LOST) == (batches <= 100));
    }
    sdbs_recent_at(&recent, now += 31 * SDBS_SECOND)[SDBS_RECENT_BATCHES]++;
    CHECK(sdbs_recent_sum(&recent, SDBS_RECENT_BATCHES) == 2);
    sdbs_recent_at(&recent, now + 61 * SDBS_SECOND)[SDBS_RECENT_BATCHES]++;
    CHECK(sdbs_recent_sum(&recent, SDBS_RECENT_BATCHES) == 1);
}

int main(void) {
    RUN(counts_match_after_any_operations);
    RUN(the_recent_past_is_bounded_in_batches_and_in_time);
}
