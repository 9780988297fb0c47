#include "core/image/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/limits.h"

static sdbs_code read_all(int file, const char *path, uint8_t **data, size_t *size,
                          sdbs_error *error) {
    struct stat status;
    if (fstat(file, &status) < 0)
        return sdbs_fail_system(error, errno, "cannot read %s", path);
    if (S_ISDIR(status.st_mode))
        return sdbs_fail_system(error, EISDIR, "cannot read %s", path);
    if (!S_ISREG(status.st_mode))
        return sdbs_fail(error, SDBS_INVALID, "%s is a pipe or a device, not a picture", path);
    if (status.st_size > SDBS_MAX_ROW_BYTES)
        return sdbs_fail(error, SDBS_CORRUPT, "the file is past the limit of 1 GiB");
    size_t length = (size_t)status.st_size;
    if (!(*data = malloc(length + 1)))
        return sdbs_fail_memory(error);
    while (*size < length) {
        ssize_t got = read(file, *data + *size, length - *size);
        if (got == 0)
            break;
        if (got < 0 && errno != EINTR)
            return sdbs_fail_system(error, errno, "cannot read %s", path);
        *size += got > 0 ? (size_t)got : 0;
    }
    return SDBS_OK;
}

sdbs_code sdbs_read_image_file(const char *path, size_t length, uint8_t **data, size_t *size,
                               sdbs_error *error) {
    *data = NULL;
    *size = 0;
    char terminated[PATH_MAX];
    if (length >= sizeof terminated || memchr(path, 0, length))
        return SDBS_END;
    memcpy(terminated, path, length);
    terminated[length] = '\0';
    /* Opening a pipe would otherwise wait for a writer. */
    int file = open(terminated, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file < 0)
        return SDBS_END;
    sdbs_code code = read_all(file, terminated, data, size, error);
    close(file);
    return code;
}
