/* What the host has said about each layout that a stage has met. It is asked once for each, so that
 * other rows need not enter it. Any number of threads may look and add at once. */
#ifndef SDBS_SEQUENCES_ANSWERS_H
#define SDBS_SEQUENCES_ANSWERS_H

#include "core/run/context.h"

/* Begins a struct from calloc, which holds what the stage worked out from the answer. */
typedef struct sdbs_answer {
    struct sdbs_answer *next;
    uint64_t signature;
    sdbs_row row; /* what the function returned */
    sdbs_keeper keeper;
} sdbs_answer;

typedef struct sdbs_answers {
    _Atomic(sdbs_answer *) latest;
} sdbs_answers;

/* For `measure`: has the stage free them. */
sdbs_code sdbs_answers_init(sdbs_answers *answers, sdbs_stage *stage, sdbs_error *error);

/* NULL if there is none yet. */
static inline sdbs_answer *sdbs_answers_find(sdbs_answers *answers, const sdbs_layout *layout) {
    sdbs_answer *answer = atomic_load_explicit(&answers->latest, memory_order_acquire);
    while (answer && answer->signature != layout->signature)
        answer = answer->next;
    return answer;
}

/* Makes an answer of `bytes` from function(element), for a row that has columns. Add it or free it.
 */
sdbs_code sdbs_answer_ask(sdbs_context *context, const sdbs_stage *stage, void *function,
                          const sdbs_row *row, int64_t position, size_t bytes,
                          sdbs_answer **answer);
void sdbs_answers_add(sdbs_answers *answers, sdbs_answer *answer);
void sdbs_answer_free(sdbs_answer *answer);

#endif
