#include "core/cache/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "core/base/host.h"
#include "core/base/numbers.h"
#include "core/base/wait.h"
#include "core/cache/format.h"

/* Held across a fork, so that the child finds every lock file in the list. */
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static sdbs_file_lock *open_locks;

static void hold_list(void) {
    pthread_mutex_lock(&list_lock);
}

static void release_list(void) {
    pthread_mutex_unlock(&list_lock);
}

static void close_in_child(void) {
    for (; open_locks; open_locks = open_locks->next) {
        close(open_locks->file);
        open_locks->open = false;
    }
    release_list();
}

static void watch_forks(void) {
    pthread_atfork(hold_list, release_list, close_in_child);
}

int sdbs_lock_open(sdbs_file_lock *lock, int folder, int flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    hold_list();
    int file = sdbs_file_open(folder, SDBS_LOCK_FILE, flags);
    int failure = file < 0 ? errno : 0;
    if (file >= 0) {
        *lock =
            (sdbs_file_lock){.open = true, .file = file, .next = open_locks, .link = &open_locks};
        if (open_locks)
            open_locks->link = &lock->next;
        open_locks = lock;
    }
    release_list();
    return failure;
}

static int set_lock(const sdbs_file_lock *lock, short type, off_t start, off_t bytes) {
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = bytes};
    if (!lock->open || fcntl(lock->file, F_OFD_SETLK, &range) == 0)
        return 0;
    return errno == EACCES || errno == EINTR ? EAGAIN : errno;
}

int sdbs_lock_try(sdbs_file_lock *lock, sdbs_lock_role role, bool exclusive) {
    return set_lock(lock, exclusive ? F_WRLCK : F_RDLCK, role, 1);
}

/* The kernel's own wait has no time limit, and would miss a Ctrl-C that another thread caught. */
sdbs_code sdbs_lock_take(sdbs_file_lock *lock, sdbs_lock_role role, bool exclusive,
                         sdbs_error *error) {
    int64_t pause = 100 * SDBS_MICROSECOND;
    int failure;
    while ((failure = sdbs_lock_try(lock, role, exclusive)) == EAGAIN) {
        nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
        pause = sdbs_min(2 * pause, 25 * SDBS_MILLISECOND);
        if (sdbs_host_interrupted(error))
            return error->code;
    }
    return failure ? sdbs_fail_system(error, failure, "a cache needs a file system with locks")
                   : SDBS_OK;
}

void sdbs_lock_drop(sdbs_file_lock *lock, sdbs_lock_role role) {
    (void)set_lock(lock, F_UNLCK, role, 1);
}

bool sdbs_lock_is_held_elsewhere(const sdbs_file_lock *lock, sdbs_lock_role role) {
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = role, .l_len = 1};
    return lock->open && fcntl(lock->file, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

bool sdbs_lock_is_stale(const sdbs_file_lock *lock, int folder) {
    struct stat held, named;
    return fstat(lock->file, &held) || fstatat(folder, SDBS_LOCK_FILE, &named, 0) ||
           held.st_ino != named.st_ino;
}

void sdbs_lock_close(sdbs_file_lock *lock) {
    hold_list();
    if (lock->open) {
        /* A child that has just been forked may not have closed its copy yet. */
        (void)set_lock(lock, F_UNLCK, 0, 0);
        close(lock->file);
        lock->open = false;
        *lock->link = lock->next;
        if (lock->next)
            lock->next->link = lock->link;
    }
    release_list();
}
