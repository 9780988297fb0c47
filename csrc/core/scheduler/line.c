#include "core/scheduler/line.h"

#include <stdlib.h>

#include "core/base/assert.h"
#include "core/base/numbers.h"

static int64_t priority_of(const sdbs_piece *piece) {
    return piece->task->priority;
}

/* The last piece at this priority or above. It looks from both ends, since either part of the list
 * may be long. */
static sdbs_piece *last_at(const sdbs_pieces *list, int64_t priority) {
    sdbs_piece *front = list->first, *back = list->last;
    for (; back && priority_of(back) < priority; back = back->previous, front = front->next) {
        if (priority_of(front) < priority)
            return front->previous;
    }
    return back;
}

static void insert(sdbs_pieces *list, sdbs_piece *piece) {
    piece->previous = last_at(list, priority_of(piece));
    piece->next = piece->previous ? piece->previous->next : list->first;
    *(piece->previous ? &piece->previous->next : &list->first) = piece;
    *(piece->next ? &piece->next->previous : &list->last) = piece;
    list->rows += piece->size;
    list->tokens += piece->tokens;
}

static void cut(sdbs_pieces *list, sdbs_piece *piece) {
    *(piece->previous ? &piece->previous->next : &list->first) = piece->next;
    *(piece->next ? &piece->next->previous : &list->last) = piece->previous;
    list->rows -= piece->size;
    list->tokens -= piece->tokens;
}

/* Room. */

static int64_t rows_at(const sdbs_pieces *list, int64_t priority) {
    if (!list->last || priority_of(list->last) >= priority)
        return list->rows;
    int64_t rows = 0;
    for (const sdbs_piece *piece = list->first; priority_of(piece) >= priority; piece = piece->next)
        rows += piece->size;
    return rows;
}

static int64_t room_at(const sdbs_line *line, int64_t priority) {
    int64_t room = line->room;
    for (const sdbs_lane *lane = line->lanes; lane; lane = lane->next)
        room -= rows_at(&lane->admitted, priority);
    return sdbs_min(room, sdbs_multiply_capped(line->room, SDBS_MOST_ROOMS) - line->admitted_rows);
}

int64_t sdbs_line_capacity(const sdbs_line *line, int64_t priority) {
    /* Small tasks must not keep taking the room that a large one waits for. */
    if (line->held.first && priority_of(line->held.first) >= priority)
        return 0;
    return sdbs_max(0, room_at(line, priority));
}

void sdbs_line_admit(sdbs_line *line, sdbs_piece *piece) {
    SDBS_ASSERT(piece->held);
    cut(&line->held, piece);
    piece->held = false;
    insert(&piece->lane->admitted, piece);
    line->admitted_rows += piece->size;
    sdbs_task *task = piece->task;
    if (task->state != SDBS_TASK_HELD)
        return;
    task->state = SDBS_TASK_ENQUEUED;
    line->enqueued_tasks++;
    if (task->blocks_until == SDBS_TASK_ACCEPTED) {
        task->blocks_until = 0;
        line->unblocked++;
    }
    sdbs_task_tell(task, SDBS_TASK_ACCEPTED);
}

static bool fits(const sdbs_line *line, const sdbs_piece *piece) {
    return piece->size <= line->room - line->admitted_rows ||
           piece->size <= room_at(line, priority_of(piece));
}

static void admit_what_fits(sdbs_line *line) {
    while (line->held.first && fits(line, line->held.first))
        sdbs_line_admit(line, line->held.first);
}

/* Joining and leaving. */

static sdbs_lane *lane_for(sdbs_line *line, uint64_t kind) {
    sdbs_lane *lane = line->lanes;
    while (lane && lane->kind != kind)
        lane = lane->next;
    if (lane || !(lane = malloc(sizeof *lane)))
        return lane;
    *lane = (sdbs_lane){.next = line->lanes, .kind = kind};
    if (lane->next)
        lane->next->previous = lane;
    return line->lanes = lane;
}

bool sdbs_line_add(sdbs_line *line, sdbs_task *task) {
    sdbs_lane *lane = lane_for(line, task->kind);
    if (!lane)
        return false;
    for (sdbs_piece *piece = task->pieces; piece < task->pieces + task->piece_count; piece++) {
        piece->lane = lane;
        piece->held = true;
        insert(&line->held, piece);
    }
    lane->members += task->piece_count;
    task->waiting_pieces = task->piece_count;
    admit_what_fits(line);
    return true;
}

static void leave(sdbs_line *line, sdbs_piece *piece) {
    sdbs_lane *lane = piece->lane;
    cut(piece->held ? &line->held : &lane->admitted, piece);
    line->admitted_rows -= piece->held ? 0 : piece->size;
    line->urgent_pieces -= piece->urgent;
    piece->task->waiting_pieces--;
    piece->lane = NULL;
    if (--lane->members)
        return;
    *(lane->previous ? &lane->previous->next : &line->lanes) = lane->next;
    if (lane->next)
        lane->next->previous = lane->previous;
    free(lane);
}

int64_t sdbs_line_remove(sdbs_line *line, sdbs_task *task) {
    int64_t count = task->waiting_pieces;
    line->enqueued_tasks -= task->state == SDBS_TASK_ENQUEUED;
    for (sdbs_piece *piece = task->pieces; task->waiting_pieces; piece++) {
        if (piece->lane)
            leave(line, piece);
    }
    admit_what_fits(line);
    return count;
}

sdbs_piece *sdbs_line_take(sdbs_line *line, sdbs_lane *lane, int64_t count) {
    sdbs_piece *taken, **end = &taken;
    for (sdbs_piece *piece = lane->admitted.first, *next; count; piece = next) {
        next = piece->next;
        if (!piece->chosen)
            continue;
        count--;
        leave(line, piece);
        *end = piece;
        end = &piece->next;
        sdbs_task *task = piece->task;
        piece->taken_last = !task->waiting_pieces;
        if (task->state == SDBS_TASK_ENQUEUED) {
            piece->taken_first = true;
            task->state = SDBS_TASK_STARTED;
            line->enqueued_tasks--;
            line->started_tasks++;
        }
    }
    *end = NULL;
    admit_what_fits(line);
    return taken;
}

/* Finding. */

void sdbs_line_urge(sdbs_line *line, sdbs_task *task) {
    for (sdbs_piece *piece = task->pieces; piece < task->pieces + task->piece_count; piece++) {
        if (piece->lane && !piece->urgent) {
            piece->urgent = true;
            line->urgent_pieces++;
        }
    }
}

static sdbs_piece *first_urgent(const sdbs_pieces *list) {
    sdbs_piece *piece = list->first;
    while (piece && !piece->urgent)
        piece = piece->next;
    return piece;
}

sdbs_piece *sdbs_line_urgent(const sdbs_line *line) {
    if (!line->urgent_pieces)
        return NULL;
    for (const sdbs_lane *lane = line->lanes; lane; lane = lane->next) {
        sdbs_piece *piece = first_urgent(&lane->admitted);
        if (piece)
            return piece;
    }
    return first_urgent(&line->held);
}

static sdbs_task *prepend_tasks(const sdbs_pieces *list, sdbs_task_state state, sdbs_task *found) {
    for (const sdbs_piece *piece = list->first; piece; piece = piece->next) {
        if (piece->task->state <= state && piece == piece->task->pieces) {
            piece->task->next = found;
            found = piece->task;
        }
    }
    return found;
}

sdbs_task *sdbs_line_find(const sdbs_line *line, sdbs_task_state state) {
    sdbs_task *found = NULL;
    for (const sdbs_lane *lane = line->lanes; lane; lane = lane->next)
        found = prepend_tasks(&lane->admitted, state, found);
    return prepend_tasks(&line->held, state, found);
}
