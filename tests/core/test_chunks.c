/* The pool, the lanes and the set of descriptors, on several threads at once. */
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"
#include "core/base/wait.h"
#include "core/files/group.h"
#include "core/files/lanes.h"
#include "core/files/local.h"

#define CHUNKS 40
#define ROWS 100
#define THREADS 4
#define FILES 40

typedef struct owner {
    sdbs_pool pool;
    atomic_int loads[CHUNKS];
    atomic_int alive;
    atomic_bool destroyed;
    bool flaky;
} owner;

typedef struct value {
    owner *owner;
    int64_t chunk;
} value;

static sdbs_code load(void *self, int64_t chunk, sdbs_loaded *loaded, sdbs_error *error) {
    owner *own = self;
    CHECK(own->pool.counts.held_bytes <= sdbs_max(own->pool.memory, 10));
    if (own->loads[chunk]++ % 3 == 0 && own->flaky)
        return sdbs_fail(error, SDBS_CORRUPT, "flaky");
    value *made = malloc(sizeof *made);
    CHECK(made);
    *made = (value){own, chunk};
    own->alive++;
    *loaded = (sdbs_loaded){made, 10};
    return SDBS_OK;
}

static void drop(void *loaded) {
    ((value *)loaded)->owner->alive--;
    free(loaded);
}

static sdbs_code warn(void *self, sdbs_error *error) {
    (void)self;
    return sdbs_fail(error, SDBS_INVALID, "rereading");
}

static void destroy(void *self) {
    ((owner *)self)->destroyed = true;
}

static void start(owner *own, int64_t chunks_held) {
    static const sdbs_pool_owner calls = {load, drop, warn, destroy};
    sdbs_chunk *chunks = calloc(CHUNKS, sizeof *chunks);
    CHECK(chunks);
    for (int i = 0; i < CHUNKS; i++)
        chunks[i] = (sdbs_chunk){.rows = ROWS, .bytes = 10, .kept = true};
    sdbs_pool_init(&own->pool, chunks, CHUNKS, 10 * chunks_held, 2, &calls, own);
}

static void finish(owner *own) {
    sdbs_pool_release(&own->pool);
    while (!own->destroyed)
        sched_yield();
    CHECK(own->alive == 0);
}

static void use_row(owner *own, int64_t position) {
    int64_t chunk;
    void *loaded;
    sdbs_error error = {0};
    sdbs_pool_locate(&own->pool, &position, 1, &chunk);
    while (sdbs_pool_enter(&own->pool, chunk, &loaded, &error)) {
        CHECK(own->flaky && !strcmp(error.message, "flaky"));
        sdbs_error_clear(&error);
    }
    CHECK(((value *)loaded)->chunk == position / ROWS);
    sdbs_pool_leave(&own->pool, chunk, 1);
}

static void on_threads(void *(*work)(void *), void *argument) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&threads[i], NULL, work, argument));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static uint64_t new_seed(void) {
    static _Atomic uint64_t seeds;
    return ++seeds << 32U;
}

static void *use_at_random(void *own) {
    uint64_t seed = new_seed();
    for (int i = 0; i < 500; i++) {
        sdbs_pool_expect(&((owner *)own)->pool, random_below(&seed, CHUNKS), (sdbs_when)(i % 2));
        use_row(own, random_below(&seed, (int64_t)CHUNKS * ROWS));
    }
    return NULL;
}

static void readers_get_their_chunks_within_memory_whatever_fails(void) {
    for (int64_t held = 0; held <= CHUNKS; held = 3 * held + 1) {
        owner own = {.flaky = true};
        start(&own, held);
        on_threads(use_at_random, &own);
        sdbs_error error = {0};
        CHECK(sdbs_pool_watch(&own.pool, &error) == (held < CHUNKS ? SDBS_INVALID : SDBS_OK));
        CHECK(!sdbs_pool_watch(&own.pool, &error));
        finish(&own);
    }
}

static void lanes_permute_and_load_each_chunk_about_once(void) {
    for (int64_t count = 1; count <= 7; count += 3) {
        for (int64_t held = count; held <= 3 * count; held += count) {
            owner own = {0};
            start(&own, held);
            sdbs_lanes lanes;
            sdbs_error error = {0};
            CHECK(!sdbs_lanes_init(&lanes, count, &(sdbs_pool *){&own.pool}, 1, &error));
            bool seen[CHUNKS * ROWS] = {0};
            for (int64_t i = 0; i < lanes.rows; i++) {
                int64_t position = i;
                CHECK(!sdbs_lanes_trace(&lanes, 7, &position, 1, &error) && !seen[position]);
                seen[position] = true;
                use_row(&own, position);
            }
            CHECK(own.pool.counts.loads < CHUNKS + count);
            sdbs_lanes_free(&lanes);
            finish(&own);
        }
    }
}

static void groups_keep_their_order(void) {
    int64_t *order = sdbs_group((int64_t[]){7, 3, 7, 5, 3}, 5);
    CHECK(order && !memcmp(order, (int64_t[]){0, 2, 1, 4, 3}, 5 * sizeof *order));
    free(order);
}

static void *read_at_random(void *files) {
    uint64_t seed = new_seed();
    for (int round = 0; round < 100; round++) {
        sdbs_local_reader reader = {0};
        sdbs_error error = {0};
        uint8_t numbers[20], data[20][3];
        for (int i = 0; i < 20; i++) {
            sdbs_extent extents[] = {{0, 1, data[i]}, {2, 1, data[i] + 2}, {1, 1, data[i] + 1}};
            numbers[i] = (uint8_t)random_below(&seed, FILES);
            CHECK(!sdbs_local_request(&reader, (sdbs_local_file *)files + numbers[i], extents, 3, i,
                                      &error));
        }
        CHECK(!sdbs_local_flush(&reader, &error));
        for (int i = 0; i < 60; i++)
            CHECK(data[i / 3][i % 3] == numbers[i / 3] + i % 3);
    }
    return NULL;
}

static void more_files_than_descriptors_are_read_at_once(void) {
    static sdbs_local_file files[FILES];
    static char paths[FILES][32];
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){24, 24}));
    for (uint8_t i = 0; i < FILES; i++) {
        struct stat status;
        int descriptor = mkstemp(strcpy(paths[i], "/tmp/sdbs-test-XXXXXX"));
        CHECK(write(descriptor, (uint8_t[]){i, i + 1, i + 2}, 3) == 3);
        CHECK(!fstat(descriptor, &status) && !close(descriptor));
        files[i].path = paths[i];
        files[i].size = 3;
        files[i].modified = status.st_mtim.tv_sec * SDBS_SECOND + status.st_mtim.tv_nsec;
    }
    on_threads(read_at_random, files);
    for (int i = 0; i < FILES; i++) {
        sdbs_local_close(&files[i]);
        unlink(paths[i]);
    }
}

int main(void) {
    RUN(readers_get_their_chunks_within_memory_whatever_fails);
    RUN(lanes_permute_and_load_each_chunk_about_once);
    RUN(groups_keep_their_order);
    RUN(more_files_than_descriptors_are_read_at_once);
    return 0;
}
