#include "core/base/host.h"

#include "core/base/lock.h"

static sdbs_host installed;

void sdbs_host_install(const sdbs_host *host) {
    installed = *host;
}

void sdbs_host_enter(void) {
    SDBS_ASSERT(!sdbs_holds_a_lock());
    if (installed.enter)
        installed.enter();
}

void sdbs_host_leave(void) {
    if (installed.leave)
        installed.leave();
}

void sdbs_host_release(void *handle) {
    if (handle && installed.release) {
        sdbs_host_enter();
        installed.release(handle);
    }
}

sdbs_code sdbs_host_interrupted(sdbs_error *error) {
    return installed.interrupted ? installed.interrupted(error) : SDBS_OK;
}

void sdbs_host_thread_done(void) {
    if (installed.thread_done)
        installed.thread_done();
}
