#include "core/formats/catalog.h"

#include <inttypes.h>

#include "core/base/crc32c.h"
#include "core/base/grow.h"

#define NONE INT64_C(-1)
#define LONGEST_CHAIN 40 /* of links, as in Linux */

/* A stretch of the catalog's `texts`, which move as they grow. */
typedef struct text {
    int64_t at;
    int64_t size;
} text;

typedef struct sdbs_listed {
    sdbs_tar_kind kind;
    text name;
    text path; /* the name without its "./" and "../" */
    text link; /* the same, from the top of the archive */
    sdbs_tar_content content;
    int64_t first_piece;
    int64_t start;
    int64_t target; /* what it links to directly, or NONE */
    int64_t next;   /* in its sample, or NONE */
    int64_t last;   /* of its sample, if it is the first; otherwise NONE */
    int64_t sample; /* that sample's first member */
} listed;

static sdbs_bytes bytes_of(const sdbs_catalog *catalog, text stretch) {
    return (sdbs_bytes){catalog->texts + stretch.at, (size_t)stretch.size};
}

static bool is_link(sdbs_tar_kind kind) {
    return kind == SDBS_TAR_HARD_LINK || kind == SDBS_TAR_SYMBOLIC_LINK;
}

/* The caller has made room, as it has for `walk`. */
static text keep(sdbs_catalog *catalog, sdbs_bytes bytes) {
    text kept = {catalog->text_bytes, (int64_t)bytes.size};
    if (bytes.size)
        memcpy(catalog->texts + kept.at, bytes.data, bytes.size);
    catalog->text_bytes += kept.size;
    return kept;
}

/* Walks `steps` from `path`, which is the last text. Each name gets a "/" after it, so
 * "./a/../b.jpg" becomes "b.jpg/". */
static void walk(sdbs_catalog *catalog, text *path, sdbs_bytes steps) {
    uint8_t *out = catalog->texts + path->at;
    for (size_t at = 0, end = 0; at < steps.size; at = end + 1) {
        for (end = at; end < steps.size && steps.data[end] != '/';)
            end++;
        sdbs_bytes step = {steps.data + at, end - at};
        if (step.size == 0 || (step.size == 1 && step.data[0] == '.'))
            continue;
        bool is_up = step.size == 2 && !memcmp(step.data, "..", 2);
        bool is_outside =
            path->size == 0 || (path->size >= 3 && !memcmp(out + path->size - 3, "../", 3));
        if (is_up && !is_outside) {
            for (path->size--; path->size && out[path->size - 1] != '/';)
                path->size--;
            continue;
        }
        memcpy(out + path->size, step.data, step.size);
        path->size += (int64_t)step.size;
        out[path->size++] = '/';
    }
    catalog->text_bytes = path->at + path->size;
}

static bool reserve_text(sdbs_catalog *catalog, size_t size) {
    return sdbs_grow(&catalog->texts, &catalog->text_capacity,
                     catalog->text_bytes + (int64_t)size + 8, 1);
}

static text keep_link(sdbs_catalog *catalog, const sdbs_tar_member *member) {
    text link = {catalog->text_bytes, 0};
    if (member->kind == SDBS_TAR_SYMBOLIC_LINK) {
        /* An absolute link means a file of the machine that packed the archive. */
        if (member->link.size == 0 || member->link.data[0] == '/')
            return keep(catalog, (sdbs_bytes){(const uint8_t *)"/", 1});
        walk(catalog, &link, member->name);
        walk(catalog, &link, (sdbs_bytes){(const uint8_t *)"..", 2});
    }
    walk(catalog, &link, member->link);
    return link;
}

sdbs_code sdbs_catalog_add(sdbs_catalog *catalog, const sdbs_tar_member *member, int64_t start,
                           sdbs_error *error) {
    int64_t pieces = member->content.piece_count;
    if (!sdbs_grow(&catalog->members, &catalog->capacity, catalog->count + 1, sizeof(listed)) ||
        !sdbs_grow(&catalog->pieces, &catalog->piece_capacity, catalog->piece_count + pieces + 1,
                   sizeof(sdbs_piece)) ||
        !reserve_text(catalog, 2 * member->name.size + member->link.size))
        return sdbs_fail_memory(error);
    listed *added = &catalog->members[catalog->count++];
    *added = (listed){.kind = member->kind,
                      .name = keep(catalog, member->name),
                      .content = member->content,
                      .first_piece = catalog->piece_count,
                      .start = start,
                      .target = NONE,
                      .next = NONE,
                      .last = NONE};
    for (int64_t i = 0; i < pieces; i++)
        catalog->pieces[catalog->piece_count++] = member->pieces[i];
    if (is_link(member->kind)) {
        added->link = keep_link(catalog, member);
        catalog->has_links = true;
    }
    return SDBS_OK;
}

/* Finds members by something that each has. */
typedef struct table {
    const sdbs_catalog *catalog;
    int64_t *slots; /* a member's number, or NONE */
    uint64_t mask;
} table;

/* Whether member `number` has what is sought. */
typedef bool matcher(const sdbs_catalog *catalog, int64_t number, const void *sought);

static bool table_init(table *table, const sdbs_catalog *catalog) {
    size_t size = 2;
    while (size < 2 * (size_t)catalog->count)
        size *= 2;
    *table = (struct table){catalog, reallocarray(NULL, size, sizeof(int64_t)), size - 1};
    if (table->slots)
        memset(table->slots, 0xff, size * sizeof(int64_t));
    return table->slots;
}

static int64_t *find(const table *table, uint64_t hash, matcher *matches, const void *sought) {
    uint64_t slot = sdbs_mix(hash) & table->mask;
    while (table->slots[slot] != NONE && !matches(table->catalog, table->slots[slot], sought))
        slot = (slot + 1) & table->mask;
    return &table->slots[slot];
}

static bool has_path(const sdbs_catalog *catalog, int64_t number, const void *path) {
    return sdbs_bytes_equal(bytes_of(catalog, catalog->members[number].path),
                            *(const sdbs_bytes *)path);
}

static int64_t *find_path(const table *paths, text path) {
    sdbs_bytes bytes = bytes_of(paths->catalog, path);
    return find(paths, sdbs_crc32c(0, bytes.data, bytes.size), has_path, &bytes);
}

/* A hard link means the latest member of that name before it, and a symbolic one the last of all.
 */
static sdbs_code find_targets(sdbs_catalog *catalog, sdbs_error *error) {
    if (catalog->followed || !catalog->has_links)
        return SDBS_OK;
    table paths;
    if (!reserve_text(catalog, (size_t)(catalog->text_bytes + catalog->count)) ||
        !table_init(&paths, catalog))
        return sdbs_fail_memory(error);
    for (int64_t i = 0; i < catalog->count; i++) {
        listed *member = &catalog->members[i];
        member->path = (text){catalog->text_bytes, 0};
        walk(catalog, &member->path, bytes_of(catalog, member->name));
        if (member->kind == SDBS_TAR_HARD_LINK) {
            /* This is how tar stores a file that it was given twice. */
            if (sdbs_bytes_equal(bytes_of(catalog, member->link),
                                 bytes_of(catalog, member->path))) {
                member->kind = SDBS_TAR_OTHER;
                continue;
            }
            member->target = *find_path(&paths, member->link);
        }
        *find_path(&paths, member->path) = i;
    }
    for (int64_t i = 0; i < catalog->count; i++) {
        if (catalog->members[i].kind == SDBS_TAR_SYMBOLIC_LINK)
            catalog->members[i].target = *find_path(&paths, catalog->members[i].link);
    }
    free(paths.slots);
    catalog->followed = true;
    return SDBS_OK;
}

static const listed *end_of_chain(const sdbs_catalog *catalog, int64_t number) {
    const listed *member = &catalog->members[number];
    for (int i = 0; i < LONGEST_CHAIN && member->target != NONE; i++)
        member = &catalog->members[member->target];
    return member;
}

sdbs_code sdbs_catalog_follow(sdbs_catalog *catalog, int64_t number, sdbs_tar_member *target,
                              sdbs_error *error) {
    if (number < 0 || number >= catalog->count)
        return sdbs_fail(error, SDBS_CORRUPT, "the archive changed while it was read");
    if (find_targets(catalog, error))
        return error->code;
    const listed *member = end_of_chain(catalog, number);
    *target = (sdbs_tar_member){.kind = member->kind,
                                .content = member->content,
                                .pieces = catalog->pieces + member->first_piece};
    return SDBS_OK;
}

typedef struct part {
    sdbs_bytes key;
    sdbs_bytes suffix;
    int64_t sample;
} part;

static bool part_of(const sdbs_catalog *catalog, int64_t number, part *out) {
    const listed *member = &catalog->members[number];
    *out = (part){.sample = member->sample};
    return sdbs_tar_split_name(bytes_of(catalog, member->name), &out->key, &out->suffix);
}

static bool same_suffix(sdbs_bytes one, sdbs_bytes other) {
    bool same = one.size == other.size;
    for (size_t i = 0; same && i < one.size; i++)
        same = sdbs_ascii_lower(one.data[i]) == sdbs_ascii_lower(other.data[i]);
    return same;
}

static bool has_key(const sdbs_catalog *catalog, int64_t number, const void *sought) {
    part own;
    return part_of(catalog, number, &own) && sdbs_bytes_equal(own.key, ((const part *)sought)->key);
}

static bool has_key_and_suffix(const sdbs_catalog *catalog, int64_t number, const void *sought) {
    const part *other = sought;
    part own;
    return part_of(catalog, number, &own) && sdbs_bytes_equal(own.key, other->key) &&
           same_suffix(own.suffix, other->suffix);
}

typedef struct grouping {
    sdbs_catalog *catalog;
    table samples; /* by key: the first member of the latest sample */
    table names;   /* by key and suffix: the latest such member */
    int64_t run;   /* the first member of the run so far, or NONE */
    bool repeats;  /* the run has a suffix that the latest sample of its key has */
    int64_t returned_keys;
} grouping;

static uint64_t key_hash(const part *named) {
    return sdbs_crc32c(0, named->key.data, named->key.size);
}

static int64_t *latest_sample(const grouping *groups, const part *named) {
    return find(&groups->samples, key_hash(named), has_key, named);
}

static void end_run(grouping *groups) {
    listed *members = groups->catalog->members;
    part named;
    if (groups->run == NONE || !part_of(groups->catalog, groups->run, &named))
        return;
    int64_t *latest = latest_sample(groups, &named);
    if (*latest == NONE || groups->repeats) {
        groups->returned_keys += *latest != NONE;
        *latest = groups->run;
        return;
    }
    listed *first = &members[*latest];
    members[first->last].next = groups->run;
    first->last = members[groups->run].last;
    members[groups->run].last = NONE;
    for (int64_t i = groups->run; i != NONE; i = members[i].next)
        members[i].sample = *latest;
}

static sdbs_code add_to_run(grouping *groups, int64_t number, const part *named,
                            sdbs_error *error) {
    listed *members = groups->catalog->members;
    if (groups->run == NONE || !has_key(groups->catalog, groups->run, named)) {
        end_run(groups);
        groups->run = number;
        groups->repeats = false;
    } else {
        members[members[groups->run].last].next = number;
    }
    members[groups->run].last = number;
    members[number].sample = groups->run;

    uint64_t hash = key_hash(named);
    for (size_t i = 0; i < named->suffix.size; i++)
        hash = hash * 131 + sdbs_ascii_lower(named->suffix.data[i]);
    int64_t *earlier = find(&groups->names, hash, has_key_and_suffix, named);
    if ((*earlier != NONE && *earlier >= groups->run) ||
        same_suffix(named->suffix, (sdbs_bytes){(const uint8_t *)"__key__", 7}))
        return sdbs_fail(
            error, SDBS_CORRUPT, "byte %" PRId64 ": '%.*s' repeats a suffix of sample '%.*s'",
            members[number].start, (int)sdbs_min(members[number].name.size, 200), named->key.data,
            (int)sdbs_min((int64_t)named->key.size, 200), named->key.data);
    if (*earlier != NONE && members[*earlier].sample == *latest_sample(groups, named))
        groups->repeats = true;
    *earlier = number;
    return SDBS_OK;
}

static sdbs_code group(sdbs_catalog *catalog, int64_t *odd_members, sdbs_error *error) {
    grouping groups = {.catalog = catalog, .run = NONE};
    if (!table_init(&groups.samples, catalog) || !table_init(&groups.names, catalog)) {
        free(groups.samples.slots);
        return sdbs_fail_memory(error);
    }
    sdbs_code code = SDBS_OK;
    for (int64_t i = 0; i < catalog->count && !code; i++) {
        part named;
        if (!part_of(catalog, i, &named))
            continue;
        sdbs_tar_kind kind = end_of_chain(catalog, i)->kind;
        *odd_members += is_link(kind);
        if (kind == SDBS_TAR_FILE)
            code = add_to_run(&groups, i, &named, error);
    }
    end_run(&groups);
    *odd_members += groups.returned_keys << 32;
    free(groups.samples.slots);
    free(groups.names.slots);
    return code;
}

static sdbs_code draft_sample(const sdbs_catalog *catalog, int64_t first, bool new_chunk,
                              sdbs_index_draft *draft, sdbs_error *error) {
    int64_t bytes = 0;
    for (int64_t i = first; i != NONE; i = catalog->members[i].next) {
        const listed *target = end_of_chain(catalog, i);
        part named;
        part_of(catalog, i, &named);
        if ((i == first && sdbs_index_draft_add_key(draft, named.key, error)) ||
            sdbs_index_draft_add_member(draft, named.suffix, target->content,
                                        catalog->pieces + target->first_piece, error))
            return error->code;
        bytes += SDBS_TAR_BLOCK + target->content.stored;
    }
    draft->offsets[++draft->summary.records] = draft->entry_bytes;
    return sdbs_index_draft_count(draft, new_chunk, (sdbs_index_chunk){1, bytes}, error);
}

sdbs_code sdbs_catalog_draft(sdbs_catalog *catalog, int64_t stretch, sdbs_index_draft *draft,
                             sdbs_error *error) {
    if (!sdbs_grow(&draft->offsets, &draft->offset_capacity, catalog->count + 1, sizeof(int64_t)))
        return sdbs_fail_memory(error);
    draft->offsets[0] = 0;
    if (find_targets(catalog, error) || group(catalog, &draft->summary.omitted, error))
        return error->code;
    for (int64_t i = 0, previous = NONE; i < catalog->count; i++) {
        if (catalog->members[i].last == NONE)
            continue;
        int64_t own = catalog->members[i].start / stretch;
        if (draft_sample(catalog, i, own != previous, draft, error))
            return error->code;
        previous = own;
    }
    return SDBS_OK;
}

void sdbs_catalog_free(sdbs_catalog *catalog) {
    free(catalog->members);
    free(catalog->texts);
    free(catalog->pieces);
}
