#include "core/scheduler/gate.h"

#include <stdbool.h>

#include "core/base/host.h"
#include "core/base/lock.h"
#include "core/base/process.h"
#include "core/base/wait.h"

typedef struct sdbs_gate_waiter {
    struct sdbs_gate_waiter *next;
    pthread_cond_t turn;
    bool admitted;
} gate_waiter;

void sdbs_gate_init(sdbs_gate *gate, int width) {
    *gate = (sdbs_gate){.width = width, .generation = sdbs_generation()};
    pthread_mutex_init(&gate->lock, NULL);
}

void sdbs_gate_destroy(sdbs_gate *gate) {
    if (gate->generation == sdbs_generation())
        pthread_mutex_destroy(&gate->lock);
}

void sdbs_gate_renew(sdbs_gate *gate) {
    if (gate->generation != sdbs_generation())
        sdbs_gate_init(gate, gate->width);
}

/* The link that points at `waiter`; for NULL, the end of the line. */
static gate_waiter **link_to(sdbs_gate *gate, const gate_waiter *waiter) {
    gate_waiter **link = &gate->first;
    while (*link != waiter)
        link = &(*link)->next;
    return link;
}

static sdbs_code wait_in_line(sdbs_gate *gate, gate_waiter *self, sdbs_error *error) {
    sdbs_host_leave();
    sdbs_code code = SDBS_OK;
    sdbs_waiter waiter = {.deadline = SDBS_NEVER};
    sdbs_lock(&gate->lock);
    while (!self->admitted && !code)
        code = sdbs_wait(&waiter, &self->turn, &gate->lock, error);
    if (!self->admitted) {
        *link_to(gate, self) = self->next;
        gate->waiting--;
    }
    sdbs_unlock(&gate->lock);
    if (code && self->admitted)
        sdbs_gate_leave(gate);
    return code;
}

sdbs_code sdbs_gate_enter(sdbs_gate *gate, sdbs_error *error) {
    sdbs_lock(&gate->lock);
    if (gate->inside < gate->width) {
        gate->inside++;
        sdbs_unlock(&gate->lock);
        return SDBS_OK;
    }
    gate_waiter self = {0};
    sdbs_condition_init(&self.turn);
    *link_to(gate, NULL) = &self;
    gate->waiting++;
    sdbs_unlock(&gate->lock);
    sdbs_code code = wait_in_line(gate, &self, error);
    pthread_cond_destroy(&self.turn);
    return code;
}

void sdbs_gate_leave(sdbs_gate *gate) {
    sdbs_lock(&gate->lock);
    gate_waiter *next = gate->first;
    if (next) {
        /* The place is handed over, never freed, so that nobody can jump the line. */
        gate->first = next->next;
        gate->waiting--;
        next->admitted = true;
        pthread_cond_signal(&next->turn);
    } else {
        gate->inside--;
    }
    sdbs_unlock(&gate->lock);
}

int sdbs_gate_waiting(sdbs_gate *gate) {
    sdbs_lock(&gate->lock);
    int waiting = gate->waiting;
    sdbs_unlock(&gate->lock);
    return waiting;
}
