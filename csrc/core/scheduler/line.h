/* The pieces that wait in one queue. All of it runs under the scheduler's lock.
 *
 *   lane of kind A   a a a a a       admitted: they have room, and batches are taken from them
 *   lane of kind B   b b
 *   held             a b a           their callers wait for room
 *
 * Each list has the highest priority first, and within a priority the oldest. No batch exists until
 * a thread is ready to run it, so a task that leaves makes no hole.
 *
 * Room is counted in rows, and a piece counts only those at its priority or above, so bulk work
 * cannot shut out what is more pressing. A held piece already has its lane. So admitting it cannot
 * fail, and its caller needs no thread to wait with. */
#ifndef SDBS_SCHEDULER_LINE_H
#define SDBS_SCHEDULER_LINE_H

#include "core/scheduler/task.h"

/* However many priorities there are, no more than this many times the room is admitted. */
#define SDBS_MOST_ROOMS 8

typedef struct sdbs_pieces {
    sdbs_piece *first, *last;
    int64_t rows;
    int64_t tokens;
} sdbs_pieces;

typedef struct sdbs_lane {
    struct sdbs_lane *previous, *next;
    uint64_t kind;
    sdbs_pieces admitted;
    int64_t members; /* pieces, the held ones too */
} sdbs_lane;

/* Set `room`, which no piece may exceed, and zero the rest. */
typedef struct sdbs_line {
    int64_t room;
    sdbs_lane *lanes;
    sdbs_pieces held;
    int64_t admitted_rows;
    int64_t urgent_pieces;
    int64_t enqueued_tasks;
    int64_t started_tasks;
    int64_t unblocked; /* the scheduler's threads whose wait has ended here; it collects them */
} sdbs_line;

/* How many rows of this priority would be admitted at once. */
int64_t sdbs_line_capacity(const sdbs_line *line, int64_t priority);

/* False, with nothing changed, if out of memory. */
bool sdbs_line_add(sdbs_line *line, sdbs_task *task);
/* Takes out the pieces of a task that still wait, and returns how many those were. */
int64_t sdbs_line_remove(sdbs_line *line, sdbs_task *task);

/* Marks the waiting pieces of a task for which one of the scheduler's own threads waits. */
void sdbs_line_urge(sdbs_line *line, sdbs_task *task);
/* One such piece, which may be held, or NULL. */
sdbs_piece *sdbs_line_urgent(const sdbs_line *line);
/* Moves a held piece to its lane, with room or without. */
void sdbs_line_admit(sdbs_line *line, sdbs_piece *piece);

/* Takes the lane's `count` chosen pieces, whose tasks have now started, and lists them through
 * `next`. The lane may be freed. */
sdbs_piece *sdbs_line_take(sdbs_line *line, sdbs_lane *lane, int64_t count);

/* Lists, through `next`, the tasks that are no further than `state`, which is before STARTED.
 * Those at the back come first, so removing them in turn admits none of the others. */
sdbs_task *sdbs_line_find(const sdbs_line *line, sdbs_task_state state);

#endif
