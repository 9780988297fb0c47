/* Who is to read what: giving pieces their positions, and dropping those that have been read. */
#include "core/base/numbers.h"
#include "core/service/state.h"

#define DIVIDED_TICKETS 2 /* few, since what one client holds the others cannot have */
#define BROADCAST_PIECES 256

static bool has_one_reader(const iteration *it) {
    return it->spec.sharing == SDBS_PRIVATE || it->spec.sharing == SDBS_DIVIDED;
}

static int64_t round_size(const iteration *it) {
    return it->spec.sharing == SDBS_COORDINATED ? it->spec.consumers : 1;
}

static int64_t round_up(const iteration *it, int64_t position) {
    return sdbs_divide_up(position, round_size(it)) * round_size(it);
}

static int64_t element_count(const piece *part) {
    return part->state == PIECE_VOID ? 0 : part->count;
}

static int64_t end_of(const piece *part) {
    return part->position + part->count;
}

/* The first position from `from` on that is this client's to read. */
static int64_t own_position(const client *reader, int64_t from) {
    int64_t round = round_size(reader->iteration);
    return from + (reader->seat - from % round + round) % round;
}

static void tell(client *reader) {
    if (!reader->has_news)
        sdbs_state_emit(reader->iteration->dispatcher,
                        (sdbs_event){.kind = SDBS_EVENT_NEWS, .client = reader->id});
    reader->has_news = true;
}

void sdbs_delivery_announce(iteration *it) {
    SDBS_EACH(client, reader, &it->clients, in_iteration) {
        tell(reader);
    }
}

void sdbs_delivery_fail(iteration *it, sdbs_ending failure, int64_t limit, const piece *cause) {
    if (it->failure && it->limit <= limit)
        return;
    it->failure = failure;
    it->limit = limit;
    if (cause) {
        it->details[0] = failure == SDBS_RAISED ? cause->id : cause->split->start;
        it->details[1] = cause->split->stop;
        it->details[2] = cause->offset;
        it->details[3] = cause->count;
    }
    sdbs_delivery_announce(it);
}

bool sdbs_all_placed(const iteration *it) {
    return it->spec.start >= it->spec.stop && !it->open_splits && sdbs_list_empty(&it->unplaced) &&
           sdbs_list_empty(&it->ready);
}

static bool is_near(const client *reader, const task *maker) {
    const iteration *it = reader->iteration;
    return !it->spec.local || !maker ||
           it->dispatcher->workers[maker->worker].machine == reader->machine;
}

/* The piece that is next in the order of delivery, if it is there. */
static piece *next_piece(iteration *it, const client *reader) {
    if (it->failure)
        return NULL;
    if (sdbs_is_ordered(it)) {
        piece *first = SDBS_FIRST(&it->unplaced, piece, in_line);
        return first && first->state >= PIECE_MADE ? first : NULL;
    }
    SDBS_EACH(piece, part, &it->ready, in_line) {
        if (!reader || is_near(reader, part->split->task))
            return part;
    }
    return NULL;
}

static void place(iteration *it, piece *part, sdbs_link *line) {
    part->position = it->end;
    it->end += element_count(part);
    sdbs_link_move(&part->in_line, line);
    if (part->split->task)
        part->split->task->ahead--;
    sdbs_task_wake(part->split->task);
    if (part->failure)
        sdbs_delivery_fail(it, part->failure, it->end, part);
}

static int unread(const client *reader, sdbs_link *line) {
    int count = 0;
    SDBS_EACH(piece, part, line, in_line) {
        count += own_position(reader, sdbs_max(reader->done, part->position)) < end_of(part);
    }
    return count;
}

static void deliver_to_each(iteration *it) {
    int most = it->spec.sharing == SDBS_DIVIDED ? DIVIDED_TICKETS : SDBS_MAX_TICKETS;
    SDBS_EACH(client, reader, &it->clients, in_iteration) {
        SDBS_EACH(piece, part, &reader->held, in_line) {
            if (end_of(part) <= reader->done)
                sdbs_piece_free(it, part);
        }
    }
    /* A piece at a time, and whoever got one goes to the back. */
    for (bool placed = true; placed;) {
        placed = false;
        SDBS_EACH(client, reader, &it->clients, in_iteration) {
            piece *part = unread(reader, &reader->held) < most ? next_piece(it, reader) : NULL;
            if (part) {
                place(it, part, &reader->held);
                tell(reader);
                sdbs_link_move(&reader->in_iteration, &it->clients);
                placed = true;
                break;
            }
        }
    }
}

static void drop_read(iteration *it) {
    int64_t needed = sdbs_list_empty(&it->clients) ? 0 : INT64_MAX;
    SDBS_EACH(client, reader, &it->clients, in_iteration) {
        needed = sdbs_min(needed, own_position(reader, reader->done));
    }
    SDBS_EACH(piece, part, &it->placed, in_line) {
        if (end_of(part) > needed)
            break;
        it->placed_count--;
        it->placed_bytes -= part->bytes;
        it->start_dropped = true;
        sdbs_piece_free(it, part);
    }
}

static bool has_room(iteration *it) {
    if (it->placed_count < SDBS_MAX_TICKETS)
        return true;
    if (it->spec.sharing == SDBS_BROADCAST)
        return it->placed_count < BROADCAST_PIECES &&
               it->placed_bytes < it->dispatcher->options.broadcast_bytes;
    const piece *oldest = SDBS_FIRST(&it->placed, piece, in_line);
    return !oldest || it->end - end_of(oldest) < 2 * round_size(it);
}

static bool someone_wants_more(iteration *it) {
    if (it->spec.sharing == SDBS_COORDINATED)
        return true;
    SDBS_EACH(client, reader, &it->clients, in_iteration) {
        if (unread(reader, &it->placed) < SDBS_MAX_TICKETS)
            return true;
    }
    return false;
}

static void deliver_to_all(iteration *it) {
    /* A broadcast keeps its start for as long as it can, for those who have yet to join. */
    if (it->spec.sharing == SDBS_COORDINATED || it->start_dropped)
        drop_read(it);
    for (piece *part = next_piece(it, NULL); part && someone_wants_more(it);
         part = next_piece(it, NULL)) {
        if (!has_room(it))
            drop_read(it);
        if (!has_room(it))
            break;
        place(it, part, &it->placed);
        it->placed_count++;
        it->placed_bytes += part->bytes;
        sdbs_delivery_announce(it);
    }
}

void sdbs_delivery_run(iteration *it) {
    if (has_one_reader(it))
        deliver_to_each(it);
    else
        deliver_to_all(it);
    if (it->spec.start >= it->spec.stop && (it->spec.local || sdbs_all_placed(it)))
        sdbs_delivery_announce(it);
}

void sdbs_delivery_forget(client *gone) {
    iteration *it = gone->iteration;
    sdbs_link_remove(&gone->in_iteration);
    SDBS_EACH(piece, part, &gone->held, in_line) {
        sdbs_piece_free(it, part);
    }
    if (it->spec.sharing != SDBS_COORDINATED)
        return;
    /* The others may still take the rounds that it took: all ranks may break at the same step. */
    int64_t rounds = own_position(gone, gone->done) / round_size(it);
    int64_t limit = rounds * round_size(it);
    if (!it->failure || limit + round_size(it) <= it->limit) {
        sdbs_delivery_fail(it, SDBS_CONSUMER_LOST, limit, NULL);
        it->details[0] = gone->seat;
    }
}

/* Whether all that is left to place is other machines' business. */
static bool rest_is_elsewhere(const client *reader) {
    iteration *it = reader->iteration;
    if (!it->spec.local || it->spec.sharing != SDBS_DIVIDED || it->spec.start < it->spec.stop ||
        !sdbs_list_empty(&it->orphans))
        return false;
    for (int64_t i = 0; i < it->tasks.count; i++) {
        task *maker = it->tasks.entries[i].item;
        if (!is_near(reader, maker))
            continue;
        SDBS_EACH(split, cut, &maker->splits, in_owner) {
            if (!cut->ended || maker->ahead)
                return false;
        }
    }
    return true;
}

void sdbs_delivery_view(client *reader, sdbs_outlook *view) {
    iteration *it = reader->iteration;
    int64_t round = round_size(it), whole = it->end - it->end % round;
    bool complete = sdbs_all_placed(it) || rest_is_elsewhere(reader);
    bool failed = it->failure != SDBS_RUNNING;
    int64_t limit = failed ? sdbs_min(whole, it->limit - it->limit % round) : whole;
    *view = (sdbs_outlook){.outcome = failed     ? it->failure
                                      : complete ? SDBS_COMPLETE
                                                 : SDBS_RUNNING};
    if (it->failure == SDBS_CONSUMER_LOST && complete && limit == whole)
        view->outcome = SDBS_COMPLETE;
    for (int i = 0; i < 4; i++)
        view->details[i] = it->details[i];
    sdbs_link *line = has_one_reader(it) ? &reader->held : &it->placed;
    SDBS_EACH(piece, part, line, in_line) {
        int64_t first = own_position(reader, part->position), stop = sdbs_min(end_of(part), limit);
        if (end_of(part) <= reader->done || first >= stop)
            continue;
        if (!view->outcome && round_up(it, end_of(part)) > whole)
            break; /* its last round may yet be completed */
        if (it->failure == SDBS_NO_WORKERS && part->state != PIECE_MADE)
            break;
        if (view->ticket_count == SDBS_MAX_TICKETS) {
            view->outcome = SDBS_RUNNING;
            break;
        }
        sdbs_ticket *ticket = &view->tickets[view->ticket_count++];
        *ticket = (sdbs_ticket){.piece = part->id,
                                .worker = SDBS_NOBODY,
                                .first = first - part->position,
                                .step = round,
                                .count = sdbs_divide_up(stop - first, round),
                                .end = end_of(part)};
        if (part->state == PIECE_MADE) {
            ticket->worker = part->split->task->worker;
            ticket->incarnation = it->dispatcher->workers[ticket->worker].incarnation;
        }
    }
}
