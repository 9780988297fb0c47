/* The kernel's file locks, which tell who is alive: it drops them when their process dies.
 *
 * A lock belongs to an open file, so threads exclude each other too. A forked child would share
 * that file and keep a dead parent's locks, so every lock file is closed in the child. */
#ifndef SDBS_CACHE_LOCK_H
#define SDBS_CACHE_LOCK_H

#include <stdbool.h>

#include "core/base/error.h"

/* Each is one byte of the lock file. */
typedef enum sdbs_lock_role {
    SDBS_LOCK_USE,   /* shared by those who have the cache open; exclusive to remove it */
    SDBS_LOCK_KEEP,  /* shared by the live processes that once used it */
    SDBS_LOCK_BUILD, /* exclusive while its files are made, or a stream is written */
} sdbs_lock_role;

/* Starts zeroed, which is closed, and must not move while it is open. */
typedef struct sdbs_file_lock {
    bool open;
    int file;
    struct sdbs_file_lock *next, **link;
} sdbs_file_lock;

/* `flags` are open's. These two return 0 or an errno; EAGAIN if another holds the lock. */
int sdbs_lock_open(sdbs_file_lock *lock, int folder, int flags);
int sdbs_lock_try(sdbs_file_lock *lock, sdbs_lock_role role, bool exclusive);

/* Call it outside the host. Fails on an interrupt. */
sdbs_code sdbs_lock_take(sdbs_file_lock *lock, sdbs_lock_role role, bool exclusive,
                         sdbs_error *error);
void sdbs_lock_drop(sdbs_file_lock *lock, sdbs_lock_role role);
/* Whether another open file holds it, in this process or another. */
bool sdbs_lock_is_held_elsewhere(const sdbs_file_lock *lock, sdbs_lock_role role);
/* Whether the file has been removed, so that holding its locks means nothing. */
bool sdbs_lock_is_stale(const sdbs_file_lock *lock, int folder);
void sdbs_lock_close(sdbs_file_lock *lock);

#define SDBS_LOCK_FILE "lock"

#endif
