#include "core/scheduler/controller.h"
#include "core/scheduler/tally.h"

#include "check.h"

static int after_one_sample(int limit, double target, double pending, bool starved) {
    sdbs_controller controller = {
        .limit = limit, .most = 16, .target_pending = target, .average_over = 1};
    sdbs_controller_sample(&controller, pending, starved);
    return controller.limit;
}

static bool near(double a, double b) {
    return a - b < 1e-9 && b - a < 1e-9;
}

static void moves_by_the_distance_and_a_half_toward_no_change(void) {
    CHECK(after_one_sample(8, 2, 2, false) == 8);
    CHECK(after_one_sample(8, 2, 0, false) == 10);
    CHECK(after_one_sample(8, 2, 5, false) == 5);
    CHECK(after_one_sample(8, 2, 1.5, false) == 8);
    CHECK(after_one_sample(8, 2, 2.5, false) == 8);
    CHECK(after_one_sample(8, 2, 1.49, false) == 9);
    CHECK(after_one_sample(8, 2, 2.51, false) == 7);
    CHECK(after_one_sample(8, 2, 0.5, false) == 9);
    CHECK(after_one_sample(8, 2, 3.5, false) == 7);
    CHECK(after_one_sample(8, 0.5, 0, false) == 8);
}

static void stays_between_one_and_the_threads(void) {
    CHECK(after_one_sample(8, 2, 1e300, false) == 1);
    CHECK(after_one_sample(8, 1e300, 0, false) == 16);
}

static void low_traffic_lets_the_limit_fall_but_not_rise(void) {
    CHECK(after_one_sample(8, 2, 0, true) == 8);
    CHECK(after_one_sample(8, 2, 6, true) == 4);
}

static void traffic_is_low_from_a_tenth_of_a_window(void) {
    sdbs_controller controller = {.limit = 3, .most = 16, .target_pending = 2, .average_over = 100};
    for (int i = 0; i < 100; i++)
        sdbs_controller_sample(&controller, 0, i < 10);
    CHECK(controller.limit == 3 && near(controller.low_traffic_ratio, 0.1));
    for (int i = 0; i < 100; i++) {
        CHECK(controller.limit == 3);
        sdbs_controller_sample(&controller, i % 2 * 2, i < 9);
    }
    CHECK(controller.limit == 4 && near(controller.low_traffic_ratio, 0.09));
    CHECK(near(controller.average_pending, 1));
}

/* With `ahead` batches in the parallel stage and one on the device, the others wait. */
static void settles_from_any_start(void) {
    for (int start = 1; start <= 16; start++) {
        for (int ahead = 0; ahead <= 13; ahead++) {
            sdbs_controller controller = {
                .limit = start, .most = 16, .target_pending = 2, .average_over = 5};
            for (int i = 0; i < 50; i++)
                sdbs_controller_sample(&controller,
                                       (double)sdbs_max(0, controller.limit - ahead - 1), false);
            CHECK(controller.limit == ahead + 3);
        }
    }
}

static void durations_are_rounded_by_at_most_a_thirty_second(void) {
    for (int64_t unit = 1; unit < INT64_C(1) << 50; unit *= 7) {
        sdbs_tally tally = {0};
        for (int64_t i = 0; i < 1000; i++)
            sdbs_tally_add_duration(&tally, (i * 377 % 1000 + 1) * unit);
        int64_t seen = 0;
        for (const sdbs_tally_entry *entry = tally.entries; entry < tally.entries + tally.length;
             entry++) {
            for (int64_t i = 0; i < entry->count; i++) {
                int64_t exact = ++seen * unit;
                CHECK(llabs(entry->value - exact) <= exact / 32);
            }
        }
        CHECK(seen == 1000 && tally.length < 200);
        sdbs_tally_free(&tally);
    }
}

int main(void) {
    RUN(moves_by_the_distance_and_a_half_toward_no_change);
    RUN(stays_between_one_and_the_threads);
    RUN(low_traffic_lets_the_limit_fall_but_not_rise);
    RUN(traffic_is_low_from_a_tenth_of_a_window);
    RUN(settles_from_any_start);
    RUN(durations_are_rounded_by_at_most_a_thirty_second);
}
