#include "core/sequences/answers.h"

#include <stdlib.h>

#include "core/base/host.h"

static void free_answers(void *answers) {
    for (sdbs_answer *answer = ((sdbs_answers *)answers)->latest, *next; answer; answer = next) {
        next = answer->next;
        sdbs_answer_free(answer);
    }
}

sdbs_code sdbs_answers_init(sdbs_answers *answers, sdbs_stage *stage, sdbs_error *error) {
    return sdbs_keep(&stage->keeper, free_answers, answers) ? SDBS_OK : sdbs_fail_memory(error);
}

sdbs_code sdbs_answer_ask(sdbs_context *context, const sdbs_stage *stage, void *function,
                          const sdbs_row *row, int64_t position, size_t bytes,
                          sdbs_answer **answer) {
    sdbs_answer *made = calloc(1, bytes);
    if (!made)
        return sdbs_fail_memory(context->error);
    made->signature = row->table->layout->signature;
    made->row = *row;
    if (!row->table->lasting)
        sdbs_table_retain(row->table, 1);
    sdbs_host_enter();
    sdbs_code code =
        context->plan->functions->map(stage, function, &made->row, position, 0, context->error);
    if (code)
        sdbs_answer_free(made);
    else
        *answer = made;
    return code;
}

void sdbs_answers_add(sdbs_answers *answers, sdbs_answer *answer) {
    answer->next = answers->latest;
    while (!atomic_compare_exchange_weak(&answers->latest, &answer->next, answer))
        continue;
}

void sdbs_answer_free(sdbs_answer *answer) {
    sdbs_row_clear(&answer->row);
    sdbs_keeper_free(&answer->keeper);
    free(answer);
}
