#include "core/sequences/token_files.h"

#include "core/base/sorted.h"
#include "core/sequences/integers.h"
#include "core/sequences/words.h"

#define LOOK_AHEAD 8

static const sdbs_token_file *file_of(const sdbs_token_files *files, int64_t position) {
    int64_t begun = sdbs_rank(files->files, files->count, sizeof(sdbs_token_file), position + 1);
    /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): the first file begins at 0. */
    return &files->files[begun - 1];
}

static inline sdbs_code find(const sdbs_token_file *file, int shift, int64_t position,
                             sdbs_cell *cell, sdbs_error *error) {
    int64_t at = position - file->first, start = at * file->window, stop = start + file->window;
    if (file->ends) {
        start = at ? file->ends[at - 1] : 0;
        stop = file->ends[at];
        if (start < 0 || start > stop || stop > file->tokens)
            return sdbs_fail_plan(error);
    } else if (!file->window) {
        if (sdbs_megatron_find(&file->index, at, &start, &stop, error))
            return error->code;
        start >>= shift;
        stop >>= shift;
    }
    *cell = (sdbs_cell){.data = file->data + (start << shift), .length = stop - start};
    return SDBS_OK;
}

static void prefetch(const sdbs_token_files *files, int64_t position) {
    const sdbs_token_file *file = file_of(files, position);
    if (file->index.firsts)
        sdbs_megatron_prefetch(&file->index, position - file->first);
}

sdbs_code sdbs_token_files_find(const sdbs_token_files *files, const int64_t *positions,
                                int64_t *count, sdbs_cell *cells, sdbs_error *error) {
    const sdbs_token_file *file = NULL, *last = files->files + files->count - 1;
    int shift = __builtin_ctz((unsigned)files->item_bytes);
    for (int64_t i = 0, ahead = 0, wanted = *count; i < wanted; i++) {
        for (; ahead < sdbs_min(i + LOOK_AHEAD, wanted); ahead++) {
            if (!ahead || positions[ahead] != positions[ahead - 1] + 1)
                prefetch(files, positions[ahead]);
        }
        if (!file || positions[i] < file->first || (file < last && positions[i] >= file[1].first))
            file = file_of(files, positions[i]);
        if (find(file, shift, positions[i], &cells[i], error)) {
            *count = i;
            return error->code;
        }
    }
    return SDBS_OK;
}

void sdbs_token_files_add_separators(const sdbs_token_files *files, int64_t separator,
                                     sdbs_cell *cells, int64_t count) {
    sdbs_integer type = sdbs_integer_of(files->item_bytes, files->is_signed);
    for (int64_t i = 0; i < count; i++) {
        const sdbs_cell *later = &cells[sdbs_min(i + 2L * LOOK_AHEAD, count - 1)];
        __builtin_prefetch(later->data + sdbs_max(later->length - 1, 0) * files->item_bytes);
        if (cells[i].length) {
            const char *last = cells[i].data + (cells[i].length - 1) * files->item_bytes;
            cells[i].length += sdbs_integer_read(type, last) != separator;
        }
    }
}
