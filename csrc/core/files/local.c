#include "core/files/local.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "core/base/lock.h"
#include "core/base/numbers.h"
#include "core/base/wait.h"

#define MOST_OPEN 4096
#define MOST_VECTORS 256
/* Beside a larger read, the cost of its call is nothing. */
#define LARGEST_WAITING 16384
/* Linux reads no more ahead for one piece of advice than its own window, which may be this small.
 */
#define ADVICE_BYTES (INT64_C(128) << 10)

static struct {
    pthread_mutex_t lock;
    sdbs_local_file *files[MOST_OPEN];
    int count;
    int hand; /* where the search for one to close goes on */
} set = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void lock_set(void) {
    sdbs_lock(&set.lock);
}

static void unlock_set(void) {
    sdbs_unlock(&set.lock);
}

/* A forked child goes on with the set, so it must not be in the middle of a change. */
static void guard_forks(void) {
    pthread_atfork(lock_set, unlock_set, unlock_set);
}

static int most_open(void) {
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur / 4 < MOST_OPEN ? (int)(limit.rlim_cur / 4) : MOST_OPEN;
}

static void leave_set(const sdbs_local_file *file) {
    set.files[file->slot] = set.files[--set.count];
    set.files[file->slot]->slot = file->slot;
}

/* Takes a file that nobody reads out of the set. Returns its descriptor, or -1. */
static int take_idle(void) {
    for (int tries = 2 * set.count; tries > 0; tries--) {
        set.hand = (set.hand + 1) % set.count;
        sdbs_local_file *file = set.files[set.hand];
        int idle = 1;
        if (!atomic_exchange(&file->fresh, false) &&
            atomic_compare_exchange_strong(&file->users, &idle, 0)) {
            leave_set(file);
            return file->descriptor;
        }
    }
    return -1;
}

static sdbs_code changed(const sdbs_local_file *file, sdbs_error *error) {
    return sdbs_fail(error, SDBS_FILE_CHANGED,
                     "%s changed while it was in use: write new data under a new name, or make the "
                     "dataset again",
                     file->path);
}

static sdbs_code compare(sdbs_local_file *file, const struct stat *status, sdbs_error *error) {
    int64_t modified = status->st_mtim.tv_sec * SDBS_SECOND + status->st_mtim.tv_nsec;
    if (status->st_size != file->size || modified != file->modified)
        return changed(file, error);
    file->checked_at = sdbs_now();
    return SDBS_OK;
}

sdbs_code sdbs_local_check(sdbs_local_file *file, sdbs_error *error) {
    struct stat status;
    if (stat(file->path, &status))
        return sdbs_fail_system(error, errno, "could not read %s", file->path);
    return compare(file, &status, error);
}

static bool join_readers(sdbs_local_file *file) {
    int users = file->users;
    while (users && !atomic_compare_exchange_weak(&file->users, &users, users + 1))
        continue;
    return users;
}

/* A descriptor in use. Where the set has no room, it is this reader's own. */
typedef struct loan {
    int descriptor;
    bool shared;
} loan;

static sdbs_code open_file(sdbs_local_file *file, loan *out, sdbs_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, guard_forks);
    struct stat status;
    *out = (loan){open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), false};
    if (out->descriptor < 0 || fstat(out->descriptor, &status))
        return sdbs_fail_system(error, errno, "could not open %s", file->path);
    if (compare(file, &status, error))
        return error->code;
    int most = most_open();
    lock_set();
    bool wanted = file->users == 0;
    int idle = wanted && set.count >= most ? take_idle() : -1;
    if (wanted && set.count < most) {
        file->descriptor = out->descriptor;
        file->slot = set.count;
        set.files[set.count++] = file;
        file->users = 2;
        out->shared = true;
    }
    unlock_set();
    if (idle >= 0)
        close(idle);
    return SDBS_OK;
}

/* Give the loan back even if this fails. */
static sdbs_code borrow(sdbs_local_file *file, int64_t since, loan *out, sdbs_error *error) {
    if (!join_readers(file))
        return open_file(file, out, error);
    *out = (loan){file->descriptor, true};
    atomic_store_explicit(&file->fresh, true, memory_order_relaxed);
    return file->checked_at < sdbs_max(since, sdbs_now_roughly() - SDBS_SECOND)
               ? sdbs_local_check(file, error)
               : SDBS_OK;
}

static void give_back(sdbs_local_file *file, loan borrowed) {
    if (borrowed.shared)
        file->users--;
    else if (borrowed.descriptor >= 0)
        close(borrowed.descriptor);
}

static sdbs_code read_vectors(const sdbs_local_file *file, int descriptor, struct iovec *vectors,
                              int count, int64_t offset, sdbs_error *error) {
    while (count) {
        ssize_t got = count == 1 ? pread(descriptor, vectors->iov_base, vectors->iov_len, offset)
                                 : preadv(descriptor, vectors, count, offset);
        if (got == 0)
            return changed(file, error);
        if (got < 0 && errno != EINTR)
            return sdbs_fail_system(error, errno, "could not read %s", file->path);
        size_t left = (size_t)sdbs_max(got, 0);
        offset += (int64_t)left;
        for (; count && left >= vectors->iov_len; count--)
            left -= (vectors++)->iov_len;
        if (count)
            *vectors = (struct iovec){(uint8_t *)vectors->iov_base + left, vectors->iov_len - left};
    }
    return SDBS_OK;
}

sdbs_code sdbs_local_flush(sdbs_local_reader *reader, sdbs_error *error) {
    sdbs_code code = SDBS_OK;
    sdbs_try_reads(reader->reads, reader->count);
    for (int i = 0; i < reader->count; i++) {
        sdbs_read *read = &reader->reads[i];
        if (!code && !read->done &&
            (code = read_vectors(reader->files[i], read->descriptor, read->vectors,
                                 read->vector_count, read->offset, error)))
            reader->failed = reader->tags[i];
        reader->files[i]->users--;
    }
    reader->count = 0;
    return code;
}

/* The file stays open until the flush. */
static sdbs_code put_off(sdbs_local_reader *reader, sdbs_local_file *file,
                         const struct iovec *vectors, int count, sdbs_extent stretch, int64_t tag,
                         sdbs_error *error) {
    sdbs_read *read = &reader->reads[reader->count];
    read->descriptor = file->descriptor;
    read->vector_count = count;
    read->offset = stretch.offset;
    read->size = stretch.size;
    read->done = false;
    memcpy(read->vectors, vectors, (size_t)count * sizeof *vectors);
    file->users++;
    reader->files[reader->count] = file;
    reader->tags[reader->count++] = tag;
    return reader->count == SDBS_READS_AT_ONCE ? sdbs_local_flush(reader, error) : SDBS_OK;
}

sdbs_code sdbs_local_request(sdbs_local_reader *reader, sdbs_local_file *file,
                             const sdbs_extent *extents, int64_t count, int64_t tag,
                             sdbs_error *error) {
    loan borrowed;
    sdbs_code code = borrow(file, reader->since, &borrowed, error);
    reader->failed = tag;
    struct iovec vectors[MOST_VECTORS];
    for (int64_t next = 0; next < count && !code;) {
        int used = 0;
        int64_t start = extents[next].offset, end = start;
        for (const uint8_t *reached = NULL; next < count && used + 2 <= MOST_VECTORS; next++) {
            sdbs_extent extent = extents[next];
            int64_t gap = extent.offset - end;
            if (extent.size == 0)
                continue;
            if (gap < 0 || gap > (int64_t)sizeof reader->unwanted)
                break;
            if (gap)
                vectors[used++] = (struct iovec){reader->unwanted, (size_t)gap};
            if (used && !gap && extent.data == reached)
                vectors[used - 1].iov_len += (size_t)extent.size;
            else
                vectors[used++] = (struct iovec){extent.data, (size_t)extent.size};
            end = extent.offset + extent.size;
            reached = extent.data + extent.size;
        }
        sdbs_extent stretch = {start, end - start, NULL};
        if (used && borrowed.shared && used <= SDBS_VECTORS_IN_A_READ &&
            stretch.size <= LARGEST_WAITING)
            code = put_off(reader, file, vectors, used, stretch, tag, error);
        else
            code = read_vectors(file, borrowed.descriptor, vectors, used, start, error);
    }
    give_back(file, borrowed);
    if (code)
        sdbs_local_flush(reader, error);
    return code;
}

sdbs_code sdbs_local_advise(sdbs_local_file *file, const sdbs_extent *extents, int64_t count,
                            sdbs_error *error) {
    loan borrowed;
    sdbs_code code = borrow(file, 0, &borrowed, error);
    for (int64_t i = 0; i < count && !code; i++) {
        for (int64_t done = 0; done < extents[i].size; done += ADVICE_BYTES)
            posix_fadvise(borrowed.descriptor, extents[i].offset + done,
                          sdbs_min(ADVICE_BYTES, extents[i].size - done), POSIX_FADV_WILLNEED);
    }
    give_back(file, borrowed);
    return code;
}

void sdbs_local_close(sdbs_local_file *file) {
    if (!file->checked_at)
        return;
    lock_set();
    bool open = atomic_exchange(&file->users, 0);
    if (open)
        leave_set(file);
    unlock_set();
    if (open)
        close(file->descriptor);
}
