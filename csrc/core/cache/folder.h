/* The folders of caches: entering one, and removing those that nobody holds.
 *
 * A folder is named by 32 hexadecimal digits and perhaps a dash and more. Only such folders are
 * ever removed, and in them only the files that format.h names. */
#ifndef SDBS_CACHE_FOLDER_H
#define SDBS_CACHE_FOLDER_H

#include "core/cache/format.h"
#include "core/cache/lock.h"

/* Starts zeroed, and must not move while it is entered. */
typedef struct sdbs_folder {
    char *path; /* NULL unless it is entered */
    int file;
    sdbs_file_lock lock;
    bool read_only;
} sdbs_folder;

typedef struct sdbs_entrance {
    sdbs_lock_role role; /* which it holds, shared, until it leaves */
    bool create;
    /* It and its parent must be this user's alone, and not links. */
    bool private;
} sdbs_entrance;

/* Call it outside the host. A folder that is not there fails with ENOENT. */
sdbs_code sdbs_folder_enter(sdbs_folder *folder, const char *path, sdbs_entrance entrance,
                            sdbs_error *error);
void sdbs_folder_leave(sdbs_folder *folder);

/* Unlinks the rows and the index. Returns 0 or an errno. */
int sdbs_folder_empty(int folder);

/* Who keeps a cache from being removed. */
typedef enum sdbs_respect {
    SDBS_RESPECT_USERS,   /* those who have it open */
    SDBS_RESPECT_KEEPERS, /* and the live processes that once had */
} sdbs_respect;

/* Removes a cache and its spill folder. Returns 0 or an errno: EAGAIN if it is held, ENOENT if no
 * cache is there. */
int sdbs_folder_remove(const char *path, sdbs_respect respect);

/* Removes the spill folder that a header names, unless it is in use. */
void sdbs_folder_remove_spill(const sdbs_header *header);

/* Removes what dead processes left in `root`, if that is private. */
void sdbs_folders_reclaim(const char *root);
/* Removes the oldest cache beside `path` that nobody has open. False if there is none. */
bool sdbs_folders_evict(const char *path);

#endif
