/* Builds a chain of sinks, from its end to its start.
 *
 * The writer comes first, and wants a box of the finished picture. Each step that is put in front
 * of it works out which pixels it needs in order to deliver that. At the end, `wanted` is the
 * part of the source that has to be decoded at all. */
#ifndef SDBS_IMAGE_CHAIN_H
#define SDBS_IMAGE_CHAIN_H

#include <stdlib.h>

#include "core/image/kernels.h"

typedef struct sdbs_chain {
    const sdbs_kernels *kernels;
    sdbs_row_sink *head;
    sdbs_area wanted; /* what `head` takes */
    int channels;
    bool out_of_memory; /* later steps do nothing, so one check at the end is enough */
} sdbs_chain;

/* Puts a sink of `bytes` in front. Only its sdbs_row_sink is set. NULL if out of memory. */
static inline void *sdbs_chain_prepend(sdbs_chain *chain, size_t bytes,
                                       void (*take)(sdbs_row_sink *self, sdbs_strip strip)) {
    sdbs_row_sink *sink = chain->out_of_memory ? NULL : malloc(bytes);
    chain->out_of_memory = !sink;
    if (sink) {
        *sink = (sdbs_row_sink){take, chain->head};
        chain->head = sink;
    }
    return sink;
}

static inline void sdbs_chain_free(sdbs_chain *chain) {
    while (chain->head) {
        sdbs_row_sink *sink = chain->head;
        chain->head = sink->next;
        free(sink);
    }
}

#endif
