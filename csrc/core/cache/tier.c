#include "core/cache/tier.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "core/base/lock.h"
#include "core/base/numbers.h"
#include "core/cache/memory.h"
#include "core/cache/pages.h"

/* What is free changes, so it is looked at again after so many bytes. */
#define GRANT (INT64_C(16) << 20)
#define SMALLEST_MAPPING (INT64_C(64) << 20)

void sdbs_tier_init(sdbs_tier *tier) {
    *tier = (sdbs_tier){.file = -1, .budget = SDBS_NO_BUDGET};
    pthread_mutex_init(&tier->append_lock, NULL);
    pthread_mutex_init(&tier->map_lock, NULL);
}

void sdbs_tier_close(sdbs_tier *tier) {
    while (tier->mappings) {
        sdbs_mapping *mapping = tier->mappings;
        tier->mappings = mapping->previous;
        munmap((void *)mapping->bytes, (size_t)mapping->capacity);
        free(mapping);
    }
    if (tier->file >= 0)
        close(tier->file);
    sdbs_folder_leave(&tier->folder);
}

int64_t sdbs_tier_size(const sdbs_tier *tier) {
    struct stat status;
    return tier->file >= 0 && fstat(tier->file, &status) == 0 ? status.st_size : 0;
}

/* What the machine has to give, to a tier that has taken `used`. */
static int64_t room_on_machine(const sdbs_tier *tier, int64_t used) {
    struct statvfs mount;
    int64_t available = INT64_MAX, total = 0;
    /* A mount with no limit has no blocks. */
    if (fstatvfs(tier->folder.file, &mount) == 0 && mount.f_blocks) {
        available = (int64_t)(mount.f_bavail * mount.f_frsize);
        total = available + (int64_t)((mount.f_blocks - mount.f_bfree) * mount.f_frsize);
    }
    if (tier->budget == SDBS_HALF_OF_FREE_MEMORY)
        return (sdbs_min(available, sdbs_free_memory("")) - used) / 2;
    return tier->budget == SDBS_MOST_OF_THE_DISK ? available - total / 10 : available;
}

/* Evicts only where that could help. */
static int64_t find_room(sdbs_tier *tier, int64_t size, int64_t wanted) {
    int64_t used = size + tier->other_use;
    int64_t in_budget = tier->budget >= 0 ? tier->budget - used : INT64_MAX;
    int64_t room = room_on_machine(tier, used);
    while (room < sdbs_min(wanted, in_budget) && tier->evicts &&
           sdbs_folders_evict(tier->folder.path))
        room = room_on_machine(tier, used);
    return sdbs_min(room, in_budget);
}

bool sdbs_tier_has_room(sdbs_tier *tier, int64_t bytes) {
    return tier->folder.path && find_room(tier, sdbs_tier_size(tier), bytes) >= bytes;
}

/* The bytes of the first records that together take no more than `most`. */
static int64_t whole_records(const char *records, int64_t size, int64_t most) {
    if (size <= most)
        return size;
    int64_t bytes = 0;
    while (bytes + sdbs_prefix_of(records + bytes).bytes <= most)
        bytes += sdbs_prefix_of(records + bytes).bytes;
    return bytes;
}

/* Returns 0 or an errno. */
static int append(sdbs_tier *tier, const char *records, int64_t size, int64_t *written,
                  int64_t *offset) {
    int64_t end = sdbs_tier_size(tier);
    if (end + size > tier->allowed)
        tier->allowed = end + sdbs_min(find_room(tier, end, size), sdbs_max(size, GRANT));
    size = whole_records(records, size, tier->allowed - end);
    if (size == 0 || tier->file < 0)
        return ENOSPC;
    ssize_t done;
    do
        done = write(tier->file, records, (size_t)size);
    while (done < 0 && errno == EINTR);
    end = done < 0 ? -1 : lseek(tier->file, 0, SEEK_CUR);
    if (end < 0)
        return errno;
    *offset = end - done;
    *written = whole_records(records, size, done);
    return *written ? 0 : ENOSPC;
}

sdbs_code sdbs_tier_append(sdbs_tier *tier, const char *records, int64_t size, int64_t *written,
                           int64_t *offset, sdbs_error *error) {
    *written = 0;
    if (tier->full)
        return SDBS_OK;
    sdbs_lock(&tier->append_lock);
    int failure = append(tier, records, size, written, offset);
    sdbs_unlock(&tier->append_lock);
    if (sdbs_means_no_room(failure))
        tier->full = true;
    else if (failure)
        return sdbs_fail_system(error, failure, "cannot write the cache in %s", tier->folder.path);
    return SDBS_OK;
}

/* Returns 0 or an errno. */
static int map_up_to(sdbs_tier *tier, int64_t size) {
    if (size <= (tier->mappings ? tier->mappings->capacity : 0))
        return 0;
    sdbs_mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return ENOMEM;
    int64_t capacity = sdbs_max(SMALLEST_MAPPING, tier->mappings ? 4 * size : size + size / 8);
    void *bytes = sdbs_map_file(tier->file, (size_t)capacity, PROT_READ);
    if (bytes == MAP_FAILED) {
        int failure = errno;
        free(mapping);
        return failure;
    }
    *mapping = (sdbs_mapping){bytes, capacity, tier->mappings};
    tier->mappings = mapping;
    tier->bytes = bytes;
    return 0;
}

sdbs_code sdbs_tier_refresh(sdbs_tier *tier, sdbs_error *error) {
    struct stat status;
    if (tier->file < 0)
        return SDBS_OK;
    sdbs_lock(&tier->map_lock);
    int failure = fstat(tier->file, &status) ? errno : map_up_to(tier, status.st_size);
    if (!failure)
        tier->mapped = status.st_size;
    sdbs_unlock(&tier->map_lock);
    return failure
               ? sdbs_fail_system(error, failure, "cannot map the cache in %s", tier->folder.path)
               : SDBS_OK;
}
