/* How the core fails: a call returns a code and fills a caller-owned error, so that a thread can
 * fail without entering the host. */
#ifndef SDBS_BASE_ERROR_H
#define SDBS_BASE_ERROR_H

typedef enum sdbs_code {
    SDBS_OK = 0,
    SDBS_END, /* not a failure: nothing more to read */
    SDBS_NO_MEMORY,
    SDBS_INVALID,
    SDBS_WRONG_TYPE,
    SDBS_SYSTEM,
    SDBS_TIMED_OUT,
    SDBS_CLOSED,
    SDBS_QUEUE_FULL,
    SDBS_UNSHARDABLE,
    SDBS_CACHE_FULL,
    SDBS_CORRUPT,
    SDBS_FILE_CHANGED,
    SDBS_ABORTED,
    SDBS_SERVICE,
    SDBS_DEADLOCK,
    SDBS_HOST, /* the host's own exception, in `cause` */
} sdbs_code;

/* Starts zeroed. Whoever ends up holding a `cause` raises it or calls sdbs_error_clear. */
typedef struct sdbs_error {
    sdbs_code code;
    int system_errno;
    void *cause;
    char message[512];
} sdbs_error;

/* Each of these replaces what `error` held, and returns the new code. */
sdbs_code sdbs_fail(sdbs_error *error, sdbs_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
sdbs_code sdbs_fail_system(sdbs_error *error, int system_errno, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
sdbs_code sdbs_fail_memory(sdbs_error *error);
sdbs_code sdbs_fail_host(sdbs_error *error, void *cause);
sdbs_code sdbs_error_move(sdbs_error *error, sdbs_error *from);

/* Enters the host if there is a cause, so not under a lock. */
void sdbs_error_clear(sdbs_error *error);

#endif
