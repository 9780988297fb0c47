#include "core/cache/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/wait.h"

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)
#define OWN_FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC | O_NOFOLLOW)

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static void parent_of(const char *path, char parent[PATH_MAX]) {
    int length = (int)(base_name(path) - path);
    (void)snprintf(parent, PATH_MAX, "%.*s", length > 1 ? length - 1 : length, path);
}

static bool is_cache_name(const char *name) {
    static const char digits[] = "0123456789abcdef";
    if (strspn(name, digits) != SDBS_FINGERPRINT_DIGITS)
        return false;
    const char *rest = name + SDBS_FINGERPRINT_DIGITS;
    return !*rest || (*rest == '-' && !rest[1 + strspn(rest + 1, digits)]);
}

static bool is_private(const struct stat *status) {
    return S_ISDIR(status->st_mode) && status->st_uid == geteuid() && !(status->st_mode & 022U);
}

static sdbs_code prepare(const char *path, sdbs_entrance entrance, sdbs_error *error) {
    struct stat status;
    if (entrance.create && mkdir(path, entrance.private ? 0700 : 0777) && errno != EEXIST)
        return sdbs_fail_system(error, errno, "cannot make the cache folder %s", path);
    if (entrance.private && lstat(path, &status) == 0 && !is_private(&status))
        return sdbs_fail_system(
            error, EPERM,
            "%s is a link, or someone else owns it or can write to it, so no cache goes there "
            "(remove it, or set SDBS_SHM_DIR or SDBS_SPILL_DIR to another folder)",
            path);
    return SDBS_OK;
}

static bool means_read_only(int system_errno) {
    return system_errno == EACCES || system_errno == EROFS || system_errno == EPERM;
}

/* Returns 0 or an errno. A copy that is read-only may have come without its lock file. */
static int open_lock(sdbs_folder *folder, bool create) {
    int failure = create ? sdbs_lock_open(&folder->lock, folder->file, O_RDWR | O_CREAT) : EROFS;
    folder->read_only = create && means_read_only(failure);
    if (!means_read_only(failure))
        return failure;
    failure = sdbs_lock_open(&folder->lock, folder->file, O_RDONLY);
    return failure == ENOENT ? 0 : failure;
}

/* Gives SDBS_END if the folder was removed meanwhile. */
static sdbs_code try_to_enter(sdbs_folder *folder, const char *path, sdbs_entrance entrance,
                              sdbs_error *error) {
    if (prepare(path, entrance, error))
        return error->code;
    if (!(folder->path = strdup(path)))
        return sdbs_fail_memory(error);
    folder->file = open(path, entrance.private ? OWN_FOLDER_FLAGS : FOLDER_FLAGS);
    int failure = folder->file < 0 ? errno : open_lock(folder, entrance.create);
    if (failure == ENOENT && entrance.create)
        return SDBS_END;
    if (failure)
        return sdbs_fail_system(error, failure, "cannot open the cache folder %s", path);
    if (sdbs_lock_take(&folder->lock, entrance.role, false, error))
        return error->code;
    return folder->lock.open && sdbs_lock_is_stale(&folder->lock, folder->file) ? SDBS_END
                                                                                : SDBS_OK;
}

sdbs_code sdbs_folder_enter(sdbs_folder *folder, const char *path, sdbs_entrance entrance,
                            sdbs_error *error) {
    char parent[PATH_MAX];
    parent_of(path, parent);
    if (entrance.private && prepare(parent, entrance, error))
        return error->code;
    /* A link that leads nowhere looks like a removal each time. */
    for (int attempt = 0; attempt < 1000; attempt++) {
        sdbs_code code = try_to_enter(folder, path, entrance, error);
        if (code)
            sdbs_folder_leave(folder);
        if (code != SDBS_END)
            return code;
    }
    return sdbs_fail_system(error, ENOENT, "cannot open the cache folder %s", path);
}

void sdbs_folder_leave(sdbs_folder *folder) {
    sdbs_lock_close(&folder->lock);
    if (folder->path && folder->file >= 0)
        close(folder->file);
    free(folder->path);
    folder->path = NULL;
}

static int unlink_file(int folder, const char *name) {
    return unlinkat(folder, name, 0) && errno != ENOENT ? errno : 0;
}

int sdbs_folder_empty(int folder) {
    int failure = unlink_file(folder, SDBS_INDEX_FILE);
    return failure ? failure : unlink_file(folder, SDBS_ROWS_FILE);
}

void sdbs_folder_remove_spill(const sdbs_header *header) {
    char name[SDBS_FINGERPRINT_DIGITS + 18];
    (void)snprintf(name, sizeof name, "%.32s-%016" PRIx64, header->fingerprint, header->identity);
    if (strcmp(base_name(header->spill), name) == 0)
        (void)sdbs_folder_remove(header->spill, SDBS_RESPECT_USERS);
}

/* The header goes first and the lock last, so that a kill leaves nothing that looks whole. */
static int remove_files(int folder, sdbs_file_lock *lock, sdbs_respect respect,
                        sdbs_header *header) {
    struct stat status;
    bool has_header = sdbs_header_read(folder, header) == SDBS_HEADER_GOOD;
    if (!has_header)
        *header = (sdbs_header){0};
    int failure = sdbs_lock_open(lock, folder, O_RDWR | (has_header ? O_CREAT : 0));
    if (failure)
        return failure;
    if (!has_header && (fstat(lock->file, &status) || status.st_size))
        return ENOENT;
    /* In this order, a keeper is seen without ever making a user wait. */
    failure = respect == SDBS_RESPECT_KEEPERS ? sdbs_lock_try(lock, SDBS_LOCK_KEEP, true) : 0;
    if (!failure)
        failure = sdbs_lock_try(lock, SDBS_LOCK_USE, true);
    if (!failure && sdbs_lock_is_stale(lock, folder))
        return ENOENT;
    static const char *const names[] = {SDBS_HEADER_FILE, SDBS_NEW_HEADER_FILE, SDBS_INDEX_FILE,
                                        SDBS_ROWS_FILE,   SDBS_NOTES_FILE,      SDBS_LOCK_FILE};
    for (size_t i = 0; !failure && i < sizeof names / sizeof *names; i++)
        failure = unlink_file(folder, names[i]);
    return failure;
}

int sdbs_folder_remove(const char *path, sdbs_respect respect) {
    if (!is_cache_name(base_name(path)))
        return ENOENT;
    int folder = open(path, OWN_FOLDER_FLAGS);
    if (folder < 0)
        return errno;
    sdbs_file_lock lock = {0};
    sdbs_header header;
    int failure = remove_files(folder, &lock, respect, &header);
    /* This fails, rightly, where there are other files or a newcomer's lock. */
    if (!failure || failure == ENOENT)
        (void)rmdir(path);
    sdbs_lock_close(&lock);
    close(folder);
    if (!failure)
        sdbs_folder_remove_spill(&header);
    return failure;
}

typedef struct candidate {
    char path[PATH_MAX];
    int64_t made;
} candidate;

static DIR *list_private(const char *root) {
    struct stat status;
    return lstat(root, &status) == 0 && is_private(&status) ? opendir(root) : NULL;
}

static bool next_cache(DIR *listing, const char *root, candidate *found) {
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct stat status;
        if (is_cache_name(entry->d_name) &&
            snprintf(found->path, PATH_MAX, "%s/%s", root, entry->d_name) < PATH_MAX &&
            lstat(found->path, &status) == 0) {
            found->made = status.st_mtim.tv_sec * SDBS_SECOND + status.st_mtim.tv_nsec;
            return true;
        }
    }
    return false;
}

void sdbs_folders_reclaim(const char *root) {
    DIR *listing = list_private(root);
    if (!listing)
        return;
    for (candidate found; next_cache(listing, root, &found);)
        (void)sdbs_folder_remove(found.path, SDBS_RESPECT_KEEPERS);
    closedir(listing);
}

static bool older(const candidate *one, const candidate *other) {
    return one->made != other->made ? one->made < other->made : strcmp(one->path, other->path) < 0;
}

bool sdbs_folders_evict(const char *path) {
    char root[PATH_MAX];
    parent_of(path, root);
    DIR *listing = list_private(root);
    if (!listing)
        return false;
    candidate tried = {.made = INT64_MIN};
    bool removed = false;
    while (!removed) {
        candidate oldest = {.made = INT64_MAX};
        rewinddir(listing);
        for (candidate found; next_cache(listing, root, &found);) {
            if (older(&tried, &found) && older(&found, &oldest))
                oldest = found;
        }
        if (!oldest.path[0])
            break;
        removed = sdbs_folder_remove(oldest.path, SDBS_RESPECT_USERS) == 0;
        tried = oldest;
    }
    closedir(listing);
    return removed;
}
