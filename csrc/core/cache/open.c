/* The life of a store: finding or making its files, ending a build, and closing.
 *
 * Files are found, made and replaced only under the build lock. To replace one is to unlink it, so
 * whoever has the old cache open goes on with it undisturbed. */
#include "core/cache/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/numbers.h"
#include "core/base/process.h"
#include "core/cache/index.h"
#include "core/cache/pages.h"

#define ENTRY_BYTES ((int64_t)sizeof(uint64_t))

static sdbs_folder *home(sdbs_store *store) {
    return &store->tiers[SDBS_HOME].folder;
}

static int64_t index_bytes(const sdbs_store *store) {
    return sdbs_multiply_capped(sdbs_add_capped(store->header.rows, 1), ENTRY_BYTES);
}

sdbs_code sdbs_store_fail_damaged(const sdbs_store *store, const char *what, sdbs_error *error) {
    const char *path = store->tiers[SDBS_HOME].folder.path;
    return sdbs_fail(error, SDBS_CORRUPT,
                     "%s of the cache in %s is damaged. Once nothing is using it, remove it with "
                     "`sdbs cache remove %s`, and it will be built again",
                     what, path, path);
}

/* Lets go of the build lock, and of the room that the rows took. */
static void give_up_build(sdbs_store *store) {
    for (int tier = SDBS_HOME; tier < SDBS_TIERS && home(store)->lock.open; tier++) {
        if (store->tiers[tier].folder.path)
            (void)sdbs_folder_empty(store->tiers[tier].folder.file);
    }
    sdbs_lock_drop(&home(store)->lock, SDBS_LOCK_BUILD);
}

sdbs_code sdbs_store_fail_full(sdbs_store *store, sdbs_error *error) {
    sdbs_header *header = &store->header;
    if (store->building) {
        header->phase = SDBS_PHASE_NO_ROOM;
        /* If this fails, the next in line finds out for itself. */
        (void)sdbs_header_update(home(store)->file, header);
    }
    return sdbs_store_say_full(store, error);
}

sdbs_code sdbs_store_say_full(sdbs_store *store, sdbs_error *error) {
    const sdbs_header *header = &store->header;
    if (header->spill[0])
        return sdbs_fail(error, SDBS_CACHE_FULL,
                         "the cache's spill space ran out in %s: free some of that disk, give "
                         "spill= a folder on a larger one, or raise memory=",
                         header->spill);
    if (header->in_memory)
        return sdbs_fail(error, SDBS_CACHE_FULL,
                         "the cache's memory ran out in %s, and it has nowhere to spill: raise "
                         "memory=, enlarge that mount, or give spill= a folder",
                         home(store)->path);
    return sdbs_fail(error, SDBS_CACHE_FULL,
                     "the cache's disk space ran out in %s: free some, or choose a larger disk",
                     home(store)->path);
}

static sdbs_code fail_file(sdbs_store *store, int failure, sdbs_error *error) {
    return sdbs_means_no_room(failure)
               ? sdbs_store_fail_full(store, error)
               : sdbs_fail_system(error, failure, "cannot use the cache in %s", home(store)->path);
}

/* A file that is missing only makes its rows damaged. */
static sdbs_code open_rows(sdbs_store *store, sdbs_error *error) {
    for (sdbs_tier *tier = store->tiers; tier < store->tiers + SDBS_TIERS; tier++) {
        tier->full = !tier->folder.path || store->read_only;
        if (!tier->folder.path)
            continue;
        tier->file = sdbs_file_open(tier->folder.file, SDBS_ROWS_FILE,
                                    store->read_only ? O_RDONLY : O_RDWR | O_APPEND | O_CREAT);
        if (tier->file < 0 && errno != ENOENT)
            return fail_file(store, errno, error);
    }
    return SDBS_OK;
}

/* Gives a large index its length and its first page, where the file system can give the rest a
 * page at a time. Any other index gets all of its room: index.h says why. */
static int reserve(int file, int64_t bytes) {
    struct stat status;
    if (fstat(file, &status))
        return errno;
    if (bytes > SDBS_LARGEST_WHOLE_INDEX && fallocate(file, 0, 0, ENTRY_BYTES) == 0)
        return status.st_size < bytes && ftruncate(file, bytes) ? errno : 0;
    int failure = 0;
    if (status.st_size < bytes || status.st_blocks * 512 < bytes) {
        while ((failure = posix_fallocate(file, 0, bytes)) == EINTR)
            ;
    }
    return failure;
}

static int track_pages(sdbs_store *store, int file) {
    if ((store->index_file = fcntl(file, F_DUPFD_CLOEXEC, 0)) < 0)
        return errno;
    store->pages = calloc((size_t)store->slots / SDBS_INDEX_PAGE_SLOTS + 1, sizeof *store->pages);
    if (!store->pages)
        close(store->index_file);
    return store->pages ? 0 : ENOMEM;
}

static int map_file(sdbs_store *store, int file) {
    struct stat status;
    if (fstat(file, &status))
        return errno;
    int64_t bytes = index_bytes(store);
    if (status.st_size < bytes)
        store->news |= SDBS_NEWS_DAMAGED;
    int failure = store->read_only ? 0 : reserve(file, bytes);
    if (failure && !sdbs_means_no_room(failure))
        return failure;
    store->read_only = store->read_only || failure;
    int64_t slots = (store->read_only ? sdbs_min(bytes, status.st_size) : bytes) / ENTRY_BYTES;
    if (slots == 0)
        return 0;
    void *index = sdbs_map_file(file, (size_t)(slots * ENTRY_BYTES),
                                PROT_READ | (store->read_only ? 0 : PROT_WRITE));
    if (index == MAP_FAILED)
        return errno;
    store->index = index;
    store->slots = slots;
    store->verified = calloc((size_t)slots / 64 + 1, sizeof *store->verified);
    if (!store->verified)
        return ENOMEM;
    if (bytes <= SDBS_LARGEST_WHOLE_INDEX || store->header.phase != SDBS_PHASE_INDEXED)
        return 0;
    bool is_whole = !store->read_only && fallocate(file, 0, 0, ENTRY_BYTES) != 0;
    return is_whole ? 0 : track_pages(store, file);
}

static sdbs_code map_index(sdbs_store *store, sdbs_error *error) {
    sdbs_tier *tier = &store->tiers[store->header.index_tier];
    store->read_only = store->read_only || store->header.phase != SDBS_PHASE_INDEXED;
    int file = sdbs_file_open(tier->folder.file, SDBS_INDEX_FILE,
                              store->read_only ? O_RDONLY : O_RDWR | O_CREAT);
    int failure = file < 0 ? errno : map_file(store, file);
    if (file >= 0)
        close(file);
    tier->other_use = index_bytes(store);
    if (failure == ENOENT)
        store->news |= SDBS_NEWS_DAMAGED;
    else if (failure)
        return fail_file(store, failure, error);
    if (store->header.phase == SDBS_PHASE_BUILT && store->slots <= store->header.rows)
        return sdbs_store_fail_damaged(store, "the index", error);
    return SDBS_OK;
}

/* In the first tier with room: all zeros, or the `entries` of a build. */
static sdbs_code create_index(sdbs_store *store, const void *entries, sdbs_error *error) {
    int64_t bytes = index_bytes(store);
    int failure = ENOSPC;
    for (int tier = SDBS_HOME; tier < SDBS_TIERS && sdbs_means_no_room(failure); tier++) {
        int folder = store->tiers[tier].folder.file;
        if (!sdbs_tier_has_room(&store->tiers[tier], bytes))
            continue;
        int file = sdbs_file_open(folder, SDBS_INDEX_FILE, O_RDWR | O_CREAT | O_EXCL);
        if (file < 0) {
            failure = errno;
            continue;
        }
        failure = entries ? sdbs_file_write(file, entries, bytes) : reserve(file, bytes);
        if (close(file) && !failure)
            failure = errno;
        if (failure)
            (void)unlinkat(folder, SDBS_INDEX_FILE, 0);
        store->header.index_tier = (uint8_t)tier;
    }
    if (failure)
        store->header.index_tier = SDBS_HOME;
    return failure ? fail_file(store, failure, error) : SDBS_OK;
}

static sdbs_code enter_spill(sdbs_store *store, bool create, sdbs_error *error) {
    sdbs_entrance entrance = {.role = SDBS_LOCK_USE, .create = create, .private = true};
    return store->header.spill[0] ? sdbs_folder_enter(&store->tiers[SDBS_SPILL].folder,
                                                      store->header.spill, entrance, error)
                                  : SDBS_OK;
}

static sdbs_code describe(sdbs_header *header, const sdbs_store_options *options,
                          sdbs_error *error) {
    bool stream = options->length == SDBS_STREAM;
    *header = (sdbs_header){.rows = stream ? 0 : options->length,
                            .phase = stream ? SDBS_PHASE_BUILDING : SDBS_PHASE_INDEXED,
                            .in_memory = options->in_memory};
    memcpy(header->fingerprint, options->fingerprint, sizeof header->fingerprint);
    (void)snprintf(header->label, sizeof header->label, "%s", options->label);
    if (getentropy(&header->identity, sizeof header->identity))
        return sdbs_fail_system(error, errno, "cannot draw a random number");
    if (options->spill_root &&
        snprintf(header->spill, sizeof header->spill, "%s/%.32s-%016" PRIx64, options->spill_root,
                 options->fingerprint, header->identity) >= (int)sizeof header->spill)
        return sdbs_fail_system(error, ENAMETOOLONG, "cannot spill to %s", options->spill_root);
    return SDBS_OK;
}

/* The header comes last: until then there is no cache, whatever a kill leaves. */
static sdbs_code create(sdbs_store *store, const sdbs_store_options *options, sdbs_error *error) {
    sdbs_header *header = &store->header;
    int folder = home(store)->file;
    int failure = unlinkat(folder, SDBS_HEADER_FILE, 0) && errno != ENOENT
                      ? errno
                      : sdbs_folder_empty(folder);
    if (failure || store->read_only)
        return fail_file(store, failure ? failure : EROFS, error);
    if (describe(header, options, error))
        return error->code;
    if (enter_spill(store, true, error)) {
        if (!sdbs_means_no_room(error->system_errno))
            return error->code;
        sdbs_error_clear(error);
    }
    if (header->phase == SDBS_PHASE_INDEXED &&
        (create_index(store, NULL, error) || map_index(store, error)))
        return error->code;
    if (open_rows(store, error))
        return error->code;
    (void)sdbs_tier_has_room(&store->tiers[SDBS_HOME], sizeof *header); /* for what it evicts */
    if ((failure = sdbs_header_create(folder, header)))
        return fail_file(store, failure, error);
    store->building = header->phase == SDBS_PHASE_BUILDING;
    return SDBS_OK;
}

static sdbs_code refuse_header(sdbs_store *store, sdbs_header_status status, sdbs_error *error) {
    const char *path = home(store)->path;
    switch (status) {
    case SDBS_HEADER_NEWER:
        return sdbs_fail(error, SDBS_CORRUPT,
                         "the cache in %s has format %" PRIu32 ", and this version of sdbs reads "
                         "format %d: upgrade sdbs, or keep this cache's rows in another folder",
                         path, store->header.format, SDBS_CACHE_FORMAT);
    case SDBS_HEADER_DAMAGED:
        return sdbs_store_fail_damaged(store, "the header", error);
    default:
        return sdbs_fail_system(error, errno, "cannot read the cache in %s", path);
    }
}

static bool matches(const sdbs_header *header, const sdbs_store_options *options) {
    return memcmp(header->fingerprint, options->fingerprint, sizeof header->fingerprint) == 0 &&
           header->in_memory == options->in_memory &&
           (header->phase == SDBS_PHASE_INDEXED ? header->rows : SDBS_STREAM) == options->length;
}

/* Under the build lock. `given_up` is the identity of a build that had ended before this began. */
static sdbs_code load_or_create(sdbs_store *store, const sdbs_store_options *options,
                                uint64_t given_up, sdbs_error *error) {
    sdbs_header *header = &store->header;
    sdbs_header_status status = sdbs_header_read(home(store)->file, header);
    if (status == SDBS_HEADER_GOOD && !matches(header, options))
        status = SDBS_HEADER_DAMAGED;
    if (status == SDBS_HEADER_DAMAGED && options->length != SDBS_STREAM && !store->read_only)
        store->news |= SDBS_NEWS_DAMAGED;
    else if (status != SDBS_HEADER_GOOD && status != SDBS_HEADER_ABSENT)
        return refuse_header(store, status, error);
    if (status != SDBS_HEADER_GOOD)
        return create(store, options, error);
    if (header->phase == SDBS_PHASE_NO_ROOM && header->identity != given_up)
        return sdbs_store_fail_full(store, error);
    if (header->phase == SDBS_PHASE_INDEXED || header->phase == SDBS_PHASE_BUILT) {
        if (!enter_spill(store, false, error))
            return map_index(store, error) ? error->code : open_rows(store, error);
        if (error->system_errno != ENOENT)
            return error->code;
        /* Its spill folder gave way to another cache's. */
        sdbs_error_clear(error);
    }
    sdbs_folder_remove_spill(header);
    return create(store, options, error);
}

static sdbs_code open_store(sdbs_store *store, const sdbs_store_options *options,
                            sdbs_error *error) {
    sdbs_entrance entrance = {.role = SDBS_LOCK_USE, .create = true, .private = options->temporary};
    store->tiers[SDBS_HOME].budget = options->budget;
    store->tiers[SDBS_SPILL].budget = options->spill_budget;
    store->tiers[SDBS_HOME].evicts = store->tiers[SDBS_SPILL].evicts = options->temporary;
    if (sdbs_folder_enter(home(store), options->folder, entrance, error))
        return error->code;
    store->read_only = home(store)->read_only;
    bool given_up = sdbs_header_read(home(store)->file, &store->header) == SDBS_HEADER_GOOD &&
                    store->header.phase == SDBS_PHASE_NO_ROOM;
    if (sdbs_lock_take(&home(store)->lock, SDBS_LOCK_BUILD, !store->read_only, error) ||
        load_or_create(store, options, given_up ? store->header.identity : 0, error))
        return error->code;
    if (!store->building)
        sdbs_lock_drop(&home(store)->lock, SDBS_LOCK_BUILD);
    /* So that caches which nobody opens any more can be told by their age. */
    (void)utimensat(home(store)->file, SDBS_HEADER_FILE, NULL, AT_SYMLINK_NOFOLLOW);
    return SDBS_OK;
}

static sdbs_code inspect_store(sdbs_store *store, const char *folder, sdbs_error *error) {
    store->read_only = store->inspecting = true;
    if (sdbs_folder_enter(home(store), folder, (sdbs_entrance){.role = SDBS_LOCK_USE}, error))
        return error->code;
    sdbs_header_status status = sdbs_header_read(home(store)->file, &store->header);
    if (status != SDBS_HEADER_GOOD)
        return refuse_header(store, status, error);
    if (store->header.phase == SDBS_PHASE_NO_ROOM)
        return SDBS_OK;
    if (enter_spill(store, false, error) ||
        (store->header.phase != SDBS_PHASE_BUILDING && map_index(store, error)))
        return error->code;
    return open_rows(store, error);
}

static sdbs_code start(const sdbs_store_options *options, const char *folder, sdbs_store **opened,
                       sdbs_error *error) {
    sdbs_store *store = calloc(1, sizeof *store);
    if (!store)
        return sdbs_fail_memory(error);
    store->generation = sdbs_generation();
    for (int tier = SDBS_HOME; tier < SDBS_TIERS; tier++)
        sdbs_tier_init(&store->tiers[tier]);
    if (options ? open_store(store, options, error) : inspect_store(store, folder, error)) {
        sdbs_store_close(store);
        return error->code;
    }
    *opened = store;
    return SDBS_OK;
}

sdbs_code sdbs_store_open(const sdbs_store_options *options, sdbs_store **store,
                          sdbs_error *error) {
    return start(options, NULL, store, error);
}

sdbs_code sdbs_store_inspect(const char *folder, sdbs_store **store, sdbs_error *error) {
    return start(NULL, folder, store, error);
}

void sdbs_store_report(sdbs_store *store) {
    (void)sdbs_header_update(home(store)->file, &store->header);
}

sdbs_code sdbs_store_finish(sdbs_store *store, sdbs_error *error) {
    static const uint64_t no_model;
    if (store->generation != sdbs_generation())
        return sdbs_fail(error, SDBS_CLOSED, "this cache was opened before a fork");
    if (create_index(store, store->index ? (void *)store->index : &no_model, error))
        return error->code;
    store->header.phase = SDBS_PHASE_BUILT;
    int failure = sdbs_header_update(home(store)->file, &store->header);
    if (failure)
        return fail_file(store, failure, error);
    free(store->index);
    store->index = NULL;
    store->slots = 0;
    store->building = false;
    sdbs_lock_drop(&home(store)->lock, SDBS_LOCK_BUILD);
    return map_index(store, error);
}

bool sdbs_store_is_current(sdbs_store *store) {
    sdbs_header header;
    struct stat index;
    if (store->generation != sdbs_generation() ||
        sdbs_header_read(home(store)->file, &header) != SDBS_HEADER_GOOD ||
        header.identity != store->header.identity ||
        fstatat(store->tiers[header.index_tier].folder.file, SDBS_INDEX_FILE, &index, 0) ||
        index.st_size < store->slots * ENTRY_BYTES)
        return false;
    for (int tier = SDBS_HOME; tier < SDBS_TIERS; tier++) {
        int64_t mapped = store->tiers[tier].mapped;
        if (sdbs_tier_size(&store->tiers[tier]) < mapped)
            return false;
    }
    return true;
}

void sdbs_store_discard(sdbs_store *store) {
    if (sdbs_store_is_current(store))
        (void)unlinkat(home(store)->file, SDBS_HEADER_FILE, 0);
}

void sdbs_store_unlock(sdbs_store *store) {
    if (store->building)
        give_up_build(store);
    for (int tier = SDBS_TIERS - 1; tier >= SDBS_HOME; tier--)
        sdbs_lock_close(&store->tiers[tier].folder.lock);
}

void sdbs_store_close(sdbs_store *store) {
    sdbs_store_unlock(store);
    if (store->building)
        free(store->index);
    else if (store->index)
        munmap(store->index, (size_t)(store->slots * ENTRY_BYTES));
    for (int tier = SDBS_HOME; tier < SDBS_TIERS; tier++)
        sdbs_tier_close(&store->tiers[tier]);
    if (store->pages)
        close(store->index_file);
    free(store->pages);
    free(store->verified);
    free(store->model);
    free(store);
}
