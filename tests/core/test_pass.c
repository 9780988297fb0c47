/* Passes over random plans: threads change nothing, and however one ends, all is freed. */
#include "plans.h"

static sdbs_gate gate;

/* Passes hand their threads on to each other through this, as a loader's do. */
static sdbs_pool *resting;

static sdbs_pass *start(const sdbs_plan *plan, int threads, int64_t prefetch) {
    sdbs_pass_options options = {.stop = INT64_MAX,
                                 .threads = threads,
                                 .adaptive = threads % 2,
                                 .prefetch = prefetch,
                                 .buffers = sdbs_buffers_create(),
                                 .pool = resting};
    sdbs_error error = {0};
    sdbs_pass *pass;
    resting = NULL;
    CHECK(!sdbs_pass_start(plan, &options, &pass, &error));
    sdbs_buffers_release(options.buffers);
    return pass;
}

static void *cancel(void *pass) {
    sdbs_pass_cancel(pass);
    return NULL;
}

static void random_plans(void) {
    static const int64_t prefetches[] = {0, 1, 7, INT64_MAX, INT64_MAX};
    static outcome serial, threaded;
    int failures = 0;
    for (uint64_t round = 0; round < 250; round++) {
        uint64_t seed = round << 32;
        graph stages = {0};
        add_random_stages(&stages, &seed, 1 + (int)random_below(&seed, 6), &gate);
        sdbs_plan plan;
        CHECK(!bind_graph(&stages, &plan, &(sdbs_error){0}));

        sdbs_pass *pass = start(&plan, 0, INT64_MAX);
        read_pass(pass, INT64_MAX, &serial);
        close_pass(pass, &resting);
        failures += serial.code == SDBS_HOST;

        int threads = 1 + (int)random_below(&seed, round % 3 ? 5 : 64);
        int64_t prefetch = prefetches[random_below(&seed, 5)];
        pass = start(&plan, threads, prefetch);
        read_pass(pass, INT64_MAX, &threaded);
        close_pass(pass, &resting);
        CHECK(threaded.count == serial.count && threaded.code == serial.code);
        CHECK(starts_alike(&threaded, &serial));

        pass = start(&plan, threads, prefetch);
        read_pass(pass, random_below(&seed, serial.count + 1), &threaded);
        close_pass(pass, &resting);
        CHECK(starts_alike(&threaded, &serial));

        pthread_t canceller;
        pass = start(&plan, threads, prefetch);
        CHECK(!pthread_create(&canceller, NULL, cancel, pass));
        read_pass(pass, INT64_MAX, &threaded);
        pthread_join(canceller, NULL);
        close_pass(pass, round % 4 ? &resting : NULL);
        CHECK(starts_alike(&threaded, &serial));
        CHECK(threaded.code == SDBS_CLOSED || threaded.count == serial.count);
        sdbs_plan_free(&plan);
    }
    CHECK(failures > 5);
}

static void gathering_never_enters_the_host(void) {
    static outcome got;
    graph stages = {0};
    add_table(&stages, TABLE_ROWS);
    add_table(&stages, TABLE_ROWS);
    add_stage(&stages, "zip", 2);
    add_stage(&stages, "shuffle", 1);
    give(add_stage(&stages, "batch", 1), "size", 7);
    sdbs_plan plan;
    CHECK(!bind_graph(&stages, &plan, &(sdbs_error){0}));
    /* Any thread that entered would block for ever. */
    pthread_mutex_lock(&host_lock);
    sdbs_pass *pass = start(&plan, 3, INT64_MAX);
    read_pass(pass, INT64_MAX, &got);
    close_pass(pass, &resting);
    pthread_mutex_unlock(&host_lock);
    CHECK(got.count == TABLE_ROWS / 7 && got.code == SDBS_END);
    sdbs_plan_free(&plan);
}

static void native_work_lands_in_the_batch(void) {
    graph stages = {0};
    add_table(&stages, 5);
    give_native_work(add_stage(&stages, "native", 1));
    give(add_stage(&stages, "batch", 1), "size", 5);
    sdbs_plan plan;
    sdbs_error error = {0};
    sdbs_block got = {0};
    CHECK(!bind_graph(&stages, &plan, &error));
    sdbs_pass *pass = start(&plan, 0, INT64_MAX);
    sdbs_pass_next(pass, &got, &error);
    CHECK(got.count == 1 && (uint64_t *)got.rows->table->columns[0].data + 4 == latest_output);
    sdbs_block_free(&got);
    close_pass(pass, NULL);
    sdbs_plan_free(&plan);
}

static void large_batches_are_shared_by_many_threads(void) {
    enum { ROWS = 192, WORDS = 8192, SIZE = 96 };
    uint64_t *numbers = malloc(sizeof(uint64_t[ROWS][WORDS]));
    for (uint64_t i = 0; i < (uint64_t)ROWS * WORDS; i++)
        numbers[i] = i;
    sdbs_table *table = new_table(numbers, WORDS);
    graph stages = {0};
    add_table_of(&stages, table, ROWS);
    give(add_stage(&stages, "batch", 1), "size", SIZE);
    sdbs_plan plan;
    sdbs_error error = {0};
    sdbs_block got = {0};
    CHECK(!bind_graph(&stages, &plan, &error));
    sdbs_pass *pass = start(&plan, 64, INT64_MAX);
    for (size_t batch = 0; batch < ROWS / SIZE; batch++) {
        CHECK(!sdbs_pass_next(pass, &got, &error) && got.count == 1);
        CHECK(!memcmp(got.rows->table->columns[0].data, numbers + batch * SIZE * WORDS,
                      sizeof(uint64_t[SIZE][WORDS])));
        sdbs_block_truncate(&got, 0);
    }
    sdbs_block_free(&got);
    close_pass(pass, NULL);
    sdbs_plan_free(&plan);
    sdbs_table_release(table);
    free(numbers);
}

int main(void) {
    install_box_host();
    sdbs_gate_init(&gate, 1);
    RUN(random_plans);
    RUN(gathering_never_enters_the_host);
    RUN(native_work_lands_in_the_batch);
    RUN(large_batches_are_shared_by_many_threads);
    sdbs_gate_destroy(&gate);
    return 0;
}
