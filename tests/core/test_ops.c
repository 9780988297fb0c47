/* An operation that leaves out a property is refused by name, and all headers go together. */
#include <string.h>

#include "check.h"
#include "core/cache/lock.h"
#include "core/formats/examples.h"
#include "core/ops/cache.h"
#include "core/ops/native.h"
#include "core/run/ring.h"
#include "core/scheduler/queue.h"
#include "core/service/dispatcher.h"

static void every_operation_is_complete(void) {
    for (const sdbs_op *const *op = sdbs_ops; *op; op++) {
        CHECK(!sdbs_op_check(*op, &(sdbs_error){0}));
        CHECK(sdbs_op_named((*op)->name) == *op);
    }
}

#define CHECK_MISSED(check, value, field)                                                          \
    do {                                                                                           \
        sdbs_error error = {0};                                                                    \
        __typeof__(value) partial = (value);                                                       \
        partial.field = 0;                                                                         \
        CHECK((check) == SDBS_INVALID && strstr(error.message, #field));                           \
    } while (0)

static void a_missing_field_is_named(void) {
    sdbs_op take = *sdbs_op_named("take");
    CHECK_MISSED(sdbs_op_check(&partial, &error), take, name);
    CHECK_MISSED(sdbs_op_check(&partial, &error), take, arity);
    CHECK_MISSED(sdbs_op_check(&partial, &error), take, parameters);
    CHECK_MISSED(sdbs_op_check(&partial, &error), take, size);
    CHECK_MISSED(sdbs_op_check(&partial, &error), take, traits);
    CHECK_MISSED(sdbs_op_check(&partial, &error), take, measure);
    CHECK_MISSED(sdbs_op_check(&partial, &error), take, eval);
    CHECK_MISSED(sdbs_op_check(&partial, &error), take, cursor);
    CHECK_MISSED(sdbs_op_check(&partial, &error), take, move_shard);
    sdbs_traits traits = take.traits(&(sdbs_stage){0});
    CHECK_MISSED(sdbs_traits_check(&take, partial, &error), traits, randomness);
    CHECK_MISSED(sdbs_traits_check(&take, partial, &error), traits, origins);
    CHECK_MISSED(sdbs_traits_check(&take, partial, &error), traits, effort);
    CHECK_MISSED(sdbs_traits_check(&take, partial, &error), traits, role);
}

int main(void) {
    RUN(every_operation_is_complete);
    RUN(a_missing_field_is_named);
    return 0;
}
