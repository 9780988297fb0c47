#include "core/scheduler/batch.h"

#include "core/base/lock.h"
#include "core/base/numbers.h"
#include "core/base/wait.h"

static _Thread_local const sdbs_queue *running_queue;

const sdbs_queue *sdbs_running_queue(void) {
    return running_queue;
}

static int64_t rows_of(const sdbs_piece *pieces, int64_t count) {
    int64_t rows = 0;
    for (; count--; pieces = pieces->next)
        rows += pieces->size;
    return rows;
}

/* Idle replicas share what waits, or one would take it all and the others would stay idle. Under
 * `max_wait` the user has asked for full batches instead. */
static int64_t rows_to_take(const sdbs_queue *queue) {
    int64_t most = queue->options.limits.rows;
    if (queue->idle_replicas < 2 || queue->options.max_wait)
        return most;
    return sdbs_min(most, sdbs_divide_up(queue->line.admitted_rows, queue->idle_replicas));
}

sdbs_batch sdbs_batch_take(sdbs_queue *queue, sdbs_piece *leader, int64_t now) {
    SDBS_ASSERT(sdbs_holds(&queue->scheduler->threads.lock));
    sdbs_line *line = &queue->line;
    if (leader->held)
        sdbs_line_admit(line, leader);
    int64_t of_its_kind = leader->lane->admitted.rows;
    sdbs_batch batch = {
        .queue = queue, .others_waited = line->admitted_rows > of_its_kind, .started = now};
    int64_t count = sdbs_form_batch(&queue->options.limits, leader, rows_to_take(queue));
    batch.pieces = sdbs_line_take(line, leader->lane, count);
    int64_t rows = rows_of(batch.pieces, count);
    batch.full = rows == queue->options.limits.rows || rows < of_its_kind;
    for (sdbs_piece *piece = batch.pieces; piece; piece = piece->next)
        sdbs_deadlines_remove(&queue->scheduler->deadlines, piece->task);
    if (queue->options.replicas) {
        while (queue->replica_is_busy[batch.replica])
            batch.replica++;
        queue->replica_is_busy[batch.replica] = true;
        queue->idle_replicas--;
    }
    return batch;
}

static void run_pieces(const sdbs_batch *batch, sdbs_piece *pieces, int64_t count) {
    const sdbs_queue_options *options = &batch->queue->options;
    int64_t rows = sdbs_rows_run(&options->limits, rows_of(pieces, count));
    sdbs_error error = {0};
    if (!options->host->run(options->handle, batch->replica, pieces, count, rows, &error))
        return;
    if (options->isolate_errors && count > 1 && !pieces->partly_answered) {
        sdbs_error_clear(&error);
        sdbs_piece *second_half = pieces;
        for (int64_t i = 0; i < count / 2; i++)
            second_half = second_half->next;
        run_pieces(batch, pieces, count / 2);
        run_pieces(batch, second_half, count - count / 2);
        return;
    }
    options->host->fail(pieces, count, &error);
    sdbs_error_clear(&error);
    for (; count--; pieces = pieces->next)
        pieces->outcome = SDBS_TASK_FAILED;
}

/* Moves the pieces that nobody wants any more to the end. Returns how many come before them. */
static int64_t start_pieces(const sdbs_queue_host *host, sdbs_piece **pieces) {
    int64_t count = 0;
    sdbs_piece *unwanted = NULL;
    while (*pieces) {
        sdbs_piece *piece = *pieces;
        if (host->start(piece)) {
            count++;
            pieces = &piece->next;
        } else {
            *pieces = piece->next;
            piece->outcome = SDBS_TASK_CANCELLED;
            piece->next = unwanted;
            unwanted = piece;
        }
    }
    *pieces = unwanted;
    return count;
}

void sdbs_batch_run(sdbs_batch *batch) {
    SDBS_ASSERT(!sdbs_holds_a_lock());
    running_queue = batch->queue;
    batch->ran = start_pieces(batch->queue->options.host, &batch->pieces);
    if (batch->ran)
        run_pieces(batch, batch->pieces, batch->ran);
    running_queue = NULL;
    batch->ended = sdbs_now();
}

static void count(const sdbs_batch *batch, sdbs_queue_stats *stats) {
    double *recent = sdbs_recent_at(&stats->recent, batch->ended);
    int64_t rows = 0, tokens = 0, length = 0;
    const sdbs_piece *piece = batch->pieces;
    for (int64_t i = 0; i < batch->ran; i++, piece = piece->next) {
        rows += piece->size;
        tokens += piece->tokens;
        length = sdbs_max(length, piece->task->length);
        if (piece->taken_first) {
            int64_t waited = batch->started - piece->task->submitted;
            sdbs_tally_add_duration(&stats->waits, waited);
            recent[SDBS_RECENT_TASKS]++;
            recent[SDBS_RECENT_WAITED] += (double)waited;
        }
    }
    int64_t padded = sdbs_multiply_capped(rows, length);
    sdbs_tally_add(&stats->batch_sizes, rows);
    sdbs_tally_add_duration(&stats->runs, batch->ended - batch->started);
    stats->counts.tokens = sdbs_add_capped(stats->counts.tokens, tokens);
    stats->counts.padded_tokens = sdbs_add_capped(stats->counts.padded_tokens, padded);
    recent[SDBS_RECENT_BATCHES]++;
    recent[SDBS_RECENT_FULL] += batch->full;
    recent[SDBS_RECENT_MIXED] += !batch->full && batch->others_waited;
    recent[SDBS_RECENT_ROWS] += (double)rows;
    recent[SDBS_RECENT_RAN] += (double)(batch->ended - batch->started);
    recent[SDBS_RECENT_TOKENS] += (double)tokens;
    recent[SDBS_RECENT_PADDED_TOKENS] += (double)padded;
}

void sdbs_batch_end(const sdbs_batch *batch) {
    sdbs_queue *queue = batch->queue;
    SDBS_ASSERT(sdbs_holds(&queue->scheduler->threads.lock));
    if (queue->options.replicas) {
        queue->replica_is_busy[batch->replica] = false;
        queue->idle_replicas++;
    }
    if (batch->ran) {
        queue->scheduler->stats.batches++;
        count(batch, &queue->stats);
    }
}
