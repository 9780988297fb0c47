/* What each worker is to make: cutting splits and pieces, and making them again after a loss. */
#include <stdlib.h>

#include "core/base/numbers.h"
#include "core/service/state.h"

#define PIECES_AHEAD 4  /* of a task's, that no reader has room for yet */
#define GROWTH 16       /* from one piece's size to the next */
#define SMALLEST_PART 8 /* of a piece's time, that the last ones shrink to */
#define SHARED_PIECE_COUNT 256

bool sdbs_is_ordered(const iteration *it) {
    /* A local client cannot wait its turn behind another machine's piece. */
    return !it->spec.split_size && !(it->spec.local && it->spec.sharing == SDBS_DIVIDED);
}

static worker *worker_of(const task *maker) {
    return &maker->iteration->dispatcher->workers[maker->worker];
}

void sdbs_task_wake(task *hungry) {
    if (hungry && sdbs_list_empty(&hungry->in_hungry))
        sdbs_link_move(&hungry->in_hungry, &hungry->iteration->dispatcher->hungry);
}

void sdbs_tasks_wake(iteration *it) {
    for (int64_t i = 0; i < it->tasks.count; i++)
        sdbs_task_wake(it->tasks.entries[i].item);
}

static void wake_worker(sdbs_dispatcher *dispatcher, int64_t index) {
    for (int64_t i = 0; i < dispatcher->iterations.count; i++) {
        iteration *it = dispatcher->iterations.entries[i].item;
        sdbs_task_wake(sdbs_registry_find(&it->tasks, index));
    }
}

static split *new_split(iteration *it, int64_t start, int64_t stop, sdbs_link *place) {
    split *cut = sdbs_state_allocate(it->dispatcher, sizeof *cut);
    if (!cut)
        return NULL;
    *cut = (split){.start = start, .stop = stop, .home = SDBS_NOBODY};
    sdbs_link_init(&cut->in_owner);
    sdbs_link_init(&cut->pieces);
    sdbs_link_move(&cut->in_owner, place);
    it->splits++;
    it->open_splits++;
    return cut;
}

/* The last pieces shrink, so that the workers finish together. */
static int64_t indexed_piece_size(const iteration *it) {
    int64_t share =
        (it->spec.stop - it->spec.start) / sdbs_max(1, ORDERS_AT_ONCE * it->tasks.count);
    return sdbs_min(it->piece_size, sdbs_max(share, it->least_size));
}

static split *next_split(iteration *it) {
    int64_t size = it->spec.split_size ? it->spec.split_size : indexed_piece_size(it);
    int64_t stop = sdbs_min(sdbs_add_capped(it->spec.start, size), it->spec.stop);
    split *cut = new_split(it, it->spec.start, stop, &it->orphans);
    if (cut)
        it->spec.start = stop;
    return cut;
}

bool sdbs_split_add(iteration *it, int64_t home) {
    split *cut = next_split(it);
    if (cut)
        cut->home = home;
    return cut != NULL;
}

static void end_split(iteration *it, split *cut) {
    it->open_splits -= !cut->ended;
    cut->ended = true;
}

static piece *new_piece(iteration *it, split *cut) {
    piece *part = sdbs_state_allocate(it->dispatcher, sizeof *part);
    if (!part)
        return NULL;
    *part = (piece){.split = cut, .id = it->dispatcher->next_id++, .position = SDBS_NOBODY};
    part->offset = cut->next_offset;
    part->count = it->spec.split_size ? it->piece_size : cut->stop - cut->start;
    cut->next_offset += part->count;
    if (!it->spec.split_size)
        end_split(it, cut);
    sdbs_link_init(&part->in_split);
    sdbs_link_init(&part->in_line);
    sdbs_link_move(&part->in_split, &cut->pieces);
    sdbs_link_move(&part->in_line, &it->unplaced);
    it->pieces++;
    if (cut->task)
        cut->task->ahead++;
    return part;
}

static void remove_piece(iteration *it, piece *part) {
    sdbs_link_remove(&part->in_split);
    sdbs_link_remove(&part->in_line);
    it->pieces--;
    free(part);
}

static void remove_split_if_spent(split *cut) {
    if (cut->ended && sdbs_list_empty(&cut->pieces)) {
        sdbs_link_remove(&cut->in_owner);
        free(cut);
    }
}

void sdbs_piece_free(iteration *it, piece *done) {
    split *cut = done->split;
    if (done->state == PIECE_ORDERED || done->state == PIECE_REPORTED) {
        /* Its reader had it from the lost worker after all. It goes when its report is in. */
        sdbs_link_remove(&done->in_line);
        return;
    }
    if (done->state == PIECE_MADE && done->count)
        sdbs_state_emit(it->dispatcher, (sdbs_event){.kind = SDBS_EVENT_DROP,
                                                     .iteration = it->id,
                                                     .worker = cut->task->worker,
                                                     .piece = done->id});
    if (cut->task && done->position == SDBS_NOBODY)
        cut->task->ahead--;
    remove_piece(it, done);
    remove_split_if_spent(cut);
}

static bool is_read(const piece *part) {
    return sdbs_list_empty(&part->in_line);
}

static void offer(iteration *it, piece *part) {
    if (part->position == SDBS_NOBODY && !sdbs_is_ordered(it))
        sdbs_link_move(&part->in_line, &it->ready);
}

static void condemn(iteration *it, piece *part, sdbs_ending failure) {
    part->state = PIECE_VOID;
    part->failure = failure;
    end_split(it, part->split);
    if (part->position != SDBS_NOBODY)
        sdbs_delivery_fail(it, failure, part->position, part);
    offer(it, part);
}

/* Takes a split from its task. What was made of it has to be made again. */
static void orphan(iteration *it, split *cut) {
    cut->task = NULL;
    sdbs_link_move(&cut->in_owner, &it->orphans);
    SDBS_EACH(piece, part, &cut->pieces, in_split) {
        if (part->state == PIECE_VOID)
            continue;
        if (is_read(part) && part->deaths < SDBS_FATAL_DEATHS) {
            remove_piece(it, part);
            continue;
        }
        part->state = PIECE_WANTED;
        if (part->deaths >= SDBS_FATAL_DEATHS)
            condemn(it, part, SDBS_POISONED);
        else if (part->position == SDBS_NOBODY && !sdbs_is_ordered(it))
            sdbs_link_move(&part->in_line, &it->unplaced);
    }
    remove_split_if_spent(cut);
}

static void remove_task(iteration *it, task *maker, bool died) {
    worker *runner = worker_of(maker);
    if (died && maker->order_count && !is_read(maker->orders[0]))
        maker->orders[0]->deaths++;
    runner->orders -= maker->order_count;
    if (runner->claimed == maker)
        runner->claimed = NULL;
    SDBS_EACH(split, cut, &maker->splits, in_owner) {
        orphan(it, cut);
    }
    sdbs_link_remove(&maker->in_hungry);
    sdbs_registry_remove(&it->tasks, maker->worker);
    if (runner->alive)
        wake_worker(it->dispatcher, maker->worker);
    free(maker);
}

static void add_task(iteration *it, int64_t index) {
    task *maker = sdbs_state_allocate(it->dispatcher, sizeof *maker);
    if (!maker)
        return;
    *maker = (task){.iteration = it, .id = it->dispatcher->next_id++, .worker = index};
    sdbs_link_init(&maker->in_hungry);
    sdbs_link_init(&maker->splits);
    if (!sdbs_registry_add(&it->tasks, index, maker)) {
        it->dispatcher->out_of_memory = true;
        free(maker);
    }
}

static bool has_client_on(iteration *it, int64_t machine) {
    SDBS_EACH(client, reader, &it->clients, in_iteration) {
        if (reader->machine == machine)
            return true;
    }
    return false;
}

void sdbs_tasks_review(iteration *it, int64_t dead_worker) {
    for (int64_t i = 0; i < it->dispatcher->worker_count; i++) {
        const worker *runner = &it->dispatcher->workers[i];
        task *maker = sdbs_registry_find(&it->tasks, i);
        bool wanted = runner->alive && (!it->spec.local || has_client_on(it, runner->machine));
        if (maker && !wanted)
            remove_task(it, maker, i == dead_worker);
        else if (wanted && !maker)
            add_task(it, i);
    }
    sdbs_tasks_wake(it);
    sdbs_delivery_announce(it);
}

static piece *first_wanted(split *cut) {
    SDBS_EACH(piece, part, &cut->pieces, in_split) {
        if (part->state == PIECE_WANTED)
            return part;
    }
    return NULL;
}

static void adopt(task *maker, split *cut) {
    cut->task = maker;
    sdbs_link_move(&cut->in_owner, &maker->splits);
    SDBS_EACH(piece, part, &cut->pieces, in_split) {
        maker->ahead += part->position == SDBS_NOBODY;
    }
}

/* A share waits for its own worker, or for a while for that worker's replacement. */
static bool may_adopt(const task *maker, const split *cut) {
    const sdbs_dispatcher *dispatcher = maker->iteration->dispatcher;
    if (cut->home == maker->worker || cut->home < 0 || cut->home >= dispatcher->worker_count)
        return true;
    return !dispatcher->workers[cut->home].expected &&
           !sdbs_registry_find(&maker->iteration->tasks, cut->home);
}

/* Cuts the first position off a piece that has killed twice, to learn which one it is. */
static piece *single_out(task *maker, piece *suspect) {
    iteration *it = maker->iteration;
    split *rest = suspect->split;
    split *cut = new_split(it, rest->start, rest->start + 1, &rest->in_owner);
    piece *part = cut ? new_piece(it, cut) : NULL;
    if (!part)
        return NULL;
    cut->task = maker;
    maker->ahead++;
    part->deaths = suspect->deaths;
    sdbs_link_move(&part->in_line, &suspect->in_line);
    rest->start++;
    suspect->count--;
    return part;
}

/* What was lost comes first, and needs no room: a reader may be waiting for it. */
static piece *choose(task *maker) {
    iteration *it = maker->iteration;
    SDBS_EACH(split, cut, &maker->splits, in_owner) {
        piece *lost = first_wanted(cut);
        if (lost)
            return lost;
    }
    SDBS_EACH(split, cut, &it->orphans, in_owner) {
        piece *lost = first_wanted(cut);
        if ((lost || !(cut->ended || it->failure)) && may_adopt(maker, cut)) {
            adopt(maker, cut);
            return lost ? lost : new_piece(it, cut);
        }
    }
    if (maker->ahead >= PIECES_AHEAD || it->failure)
        return NULL;
    SDBS_EACH(split, cut, &maker->splits, in_owner) {
        if (!cut->ended) {
            sdbs_link_move(&cut->in_owner, &maker->splits); /* several shares take turns */
            return new_piece(it, cut);
        }
    }
    split *cut = it->spec.start < it->spec.stop ? next_split(it) : NULL;
    if (!cut)
        return NULL;
    adopt(maker, cut);
    return new_piece(it, cut);
}

static bool give_order(task *maker) {
    iteration *it = maker->iteration;
    worker *runner = worker_of(maker);
    if (maker->order_count == ORDERS_AT_ONCE ||
        (runner->claimed && (runner->claimed != maker || runner->orders)))
        return false;
    piece *part = sdbs_list_empty(&it->clients) ? NULL : choose(maker);
    bool suspect = part && part->deaths;
    if (runner->claimed && !suspect)
        wake_worker(it->dispatcher, maker->worker);
    runner->claimed = suspect ? maker : NULL;
    if (!part || (suspect && runner->orders))
        return false;
    if (part->deaths == SDBS_FATAL_DEATHS - 1 && !it->spec.split_size && !part->known &&
        part->count > 1 && !(part = single_out(maker, part)))
        return false;
    part->state = PIECE_ORDERED;
    maker->orders[maker->order_count++] = part;
    runner->orders++;
    const split *cut = part->split;
    sdbs_order order = {maker->id,
                        maker->turns++,
                        cut->start,
                        cut->stop,
                        part->offset,
                        part->count,
                        part->known ? part->mark : cut->mark};
    sdbs_state_emit(it->dispatcher, (sdbs_event){.kind = SDBS_EVENT_ORDER,
                                                 .iteration = it->id,
                                                 .worker = maker->worker,
                                                 .piece = part->id,
                                                 .order = order});
    return true;
}

void sdbs_production_run(sdbs_dispatcher *dispatcher) {
    for (task *maker; (maker = SDBS_FIRST(&dispatcher->hungry, task, in_hungry));) {
        sdbs_link_remove(&maker->in_hungry);
        if (give_order(maker))
            sdbs_task_wake(maker);
    }
}

static void resize_pieces(iteration *it, const sdbs_report *report) {
    const sdbs_dispatch_options *options = &it->dispatcher->options;
    int64_t size = sdbs_max(it->piece_size, GROWTH * report->count);
    int64_t by_time = options->piece_time * report->count / sdbs_max(report->time, 1);
    it->least_size = sdbs_max(1, by_time / SMALLEST_PART);
    size = sdbs_min(size, by_time);
    size = sdbs_min(size, options->piece_bytes * report->count / sdbs_max(report->bytes, 1));
    size = sdbs_min(size, options->piece_count);
    if (it->spec.sharing != SDBS_PRIVATE)
        size = sdbs_min(size, SHARED_PIECE_COUNT);
    it->piece_size = sdbs_max(size, 1);
}

static void settle(iteration *it, piece *part) {
    const sdbs_report *report = &part->report;
    bool complete = report->count == part->count && !report->failed;
    part->state = PIECE_MADE;
    part->deaths = 0;
    if (is_read(part)) {
        if (report->failed) /* the replay that failed here would have vouched for what follows */
            sdbs_delivery_fail(it, SDBS_RAISED, part->position + part->count, part);
        sdbs_piece_free(it, part);
        return;
    }
    if (!complete && (part->known || (!it->spec.split_size && !report->failed))) {
        condemn(it, part, report->failed ? SDBS_RAISED : SDBS_DIVERGED);
        return;
    }
    if (part->position != SDBS_NOBODY)
        sdbs_delivery_announce(it);
    if (!part->known) {
        if (!complete)
            end_split(it, part->split);
        if (report->count) {
            part->split->mark = part->mark = report->mark;
            resize_pieces(it, report);
        }
        part->known = true;
        part->count = report->count;
        part->bytes = report->bytes;
        part->failure = report->failed ? SDBS_RAISED : SDBS_RUNNING;
    }
    if (part->count)
        offer(it, part);
    else if (part->failure)
        condemn(it, part, part->failure);
    else
        sdbs_piece_free(it, part);
}

void sdbs_task_report(task *maker, int64_t piece_id, const sdbs_report *report) {
    for (int i = 0; i < maker->order_count; i++) {
        piece *part = maker->orders[i];
        if (part->id == piece_id && report->count >= 0 && report->count <= part->count) {
            part->state = PIECE_REPORTED;
            part->report = *report;
        }
    }
    while (maker->order_count && maker->orders[0]->state == PIECE_REPORTED) {
        piece *part = maker->orders[0];
        maker->order_count--;
        for (int i = 0; i < ORDERS_AT_ONCE - 1; i++)
            maker->orders[i] = maker->orders[i + 1];
        worker_of(maker)->orders--;
        settle(maker->iteration, part);
    }
    sdbs_task_wake(maker);
    sdbs_task_wake(worker_of(maker)->claimed);
}

void sdbs_production_free(iteration *it) {
    while (it->tasks.count)
        remove_task(it, it->tasks.entries[it->tasks.count - 1].item, false);
    SDBS_EACH(split, cut, &it->orphans, in_owner) {
        SDBS_EACH(piece, part, &cut->pieces, in_split) {
            remove_piece(it, part);
        }
        free(cut);
    }
    free(it->tasks.entries);
}
