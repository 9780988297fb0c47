#include "core/service/pulse.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/base/lock.h"
#include "core/base/numbers.h"
#include "core/base/wait.h"
#include "core/scheduler/threads.h"

struct sdbs_pulse {
    sdbs_threads threads;
    int socket;
    int64_t interval;
    int64_t due;
    size_t sent; /* of a message that a full socket cut short */
    size_t bytes;
    char message[];
};

static bool beat(void *owner, int64_t *wake_at) {
    sdbs_pulse *pulse = owner;
    int64_t now = sdbs_now();
    if (now >= pulse->due) {
        /* A beat that cannot be sent is simply missed. */
        ssize_t sent = send(pulse->socket, pulse->message + pulse->sent, pulse->bytes - pulse->sent,
                            MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent > 0)
            pulse->sent = (pulse->sent + (size_t)sent) % pulse->bytes;
        pulse->due = sdbs_add_capped(now, pulse->interval);
    }
    *wake_at = pulse->due;
    return false;
}

static void destroy(void *owner) {
    sdbs_pulse *pulse = owner;
    close(pulse->socket);
    free(pulse);
}

sdbs_pulse *sdbs_pulse_start(int socket, const void *message, size_t bytes, int64_t interval,
                             sdbs_error *error) {
    static const sdbs_work work = {beat, destroy};
    sdbs_pulse *pulse = calloc(1, sizeof *pulse + bytes);
    if (!pulse) {
        sdbs_fail_memory(error);
        return NULL;
    }
    pulse->socket = fcntl(socket, F_DUPFD_CLOEXEC, 0);
    if (pulse->socket < 0) {
        sdbs_fail_system(error, errno, "cannot start a heartbeat");
        free(pulse);
        return NULL;
    }
    pulse->interval = interval;
    pulse->bytes = bytes;
    memcpy(pulse->message, message, bytes);
    sdbs_threads_init(&pulse->threads, "sdbs-pulse", 1, &work, pulse);
    sdbs_lock(&pulse->threads.lock);
    sdbs_code code = sdbs_threads_wake(&pulse->threads, error);
    sdbs_unlock(&pulse->threads.lock);
    if (!code)
        return pulse;
    sdbs_pulse_stop(pulse);
    return NULL;
}

void sdbs_pulse_stop(sdbs_pulse *pulse) {
    sdbs_threads_release(&pulse->threads);
}
