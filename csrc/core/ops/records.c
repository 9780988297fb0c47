/* from_lines, from_jsonl, from_tfrecord and from_tar: makes rows of what files/records.h reads.
 *
 * Records go into a table, so that no Python object is made until one is needed. There are two
 * exceptions: lines that the host must parse, and large values that are bound to become objects,
 * which are read straight into those. */
#include <stdlib.h>

#include "core/base/host.h"
#include "core/base/numbers.h"
#include "core/files/records.h"
#include "core/ops/from_chunks.h"
#include "core/run/context.h"

/* From this size on, copying a record again costs more than entering the host to prepare for it. */
#define LARGE_RECORD 8192
/* Ctrl-C is heard between steps. */
#define MOST_AT_ONCE 1024

typedef struct own_records {
    sdbs_pool *pool;
    bool for_python; /* no native stage will read these rows */
    /* Of lines and TFRecords; or of the first sample seen, which most others share. */
    _Atomic(sdbs_layout *) layout;
} own_records;

static const sdbs_parameter parameters[] = {
    SDBS_PARAMETER(POINTER, own_records, pool),
    SDBS_PARAMETER(FLAG, own_records, for_python),
    {0},
};

static bool is_parsed(const sdbs_records *records) {
    return records->kind == SDBS_JSON_LINES || (records->kind == SDBS_LINES && !records->is_utf8);
}

static sdbs_traits traits(const sdbs_stage *stage) {
    const own_records *own = stage->own;
    bool in_host = own->pool && is_parsed(own->pool->owner);
    return (sdbs_traits){.randomness = SDBS_NOT_RANDOM,
                         .origins = SDBS_KEEPS_ORIGINS,
                         .effort = in_host ? SDBS_HOST_WORK : SDBS_NATIVE_WORK,
                         .role = SDBS_READS_FILES};
}

static void release_layout(void *own) {
    sdbs_layout_release(((own_records *)own)->layout);
}

static sdbs_code measure(sdbs_stage *stage, sdbs_error *error) {
    sdbs_measure_chunks(stage);
    return sdbs_keep(&stage->keeper, release_layout, stage->own) ? SDBS_OK
                                                                 : sdbs_fail_memory(error);
}

static const sdbs_value *values_of(const sdbs_reading *reading, int64_t record) {
    return &reading->values[reading->records[record].first_value];
}

/* A sample's columns are its key and then its values. */
static int first_value_column(const sdbs_records *records) {
    return records->kind == SDBS_TAR_SAMPLES;
}

static sdbs_layout *make_layout(const sdbs_records *records, const sdbs_reading *reading,
                                int64_t record) {
    sdbs_layout *layout = sdbs_layout_new();
    if (!layout || records->kind != SDBS_TAR_SAMPLES) {
        sdbs_layout_add_leaf(layout, (sdbs_name){0},
                             records->kind == SDBS_LINES ? SDBS_TEXT_TYPE : SDBS_BYTES_TYPE);
        return sdbs_layout_finish(layout);
    }
    int count = (int)reading->records[record].value_count;
    sdbs_layout_add_group(layout, (sdbs_name){0}, SDBS_MAPPING, count + 1, (sdbs_name){0});
    sdbs_layout_add_leaf(layout, (sdbs_name){.text = "__key__"}, SDBS_TEXT_TYPE);
    for (int i = 0; i < count; i++) {
        sdbs_bytes suffix = values_of(reading, record)[i].member.suffix;
        char *text = sdbs_keep_memory(&layout->keeper, (int64_t)suffix.size + 1, 1);
        if (!text) {
            sdbs_layout_release(layout);
            return NULL;
        }
        memcpy(text, suffix.data, suffix.size);
        text[suffix.size] = '\0';
        sdbs_layout_add_leaf(layout, (sdbs_name){.text = text}, SDBS_BYTES_TYPE);
    }
    return sdbs_layout_finish(layout);
}

static bool fits(const sdbs_layout *layout, const sdbs_reading *reading, int64_t record) {
    if (layout->parts[0].node == SDBS_LEAF)
        return true;
    bool same = layout->column_count == reading->records[record].value_count + 1;
    for (int i = 1; same && i < layout->column_count; i++) {
        const char *text = layout->parts[i + 1].key.text;
        same = sdbs_bytes_equal(values_of(reading, record)[i - 1].member.suffix,
                                (sdbs_bytes){(const uint8_t *)text, strlen(text)});
    }
    return same;
}

/* A new reference, or NULL if there is no memory. */
static sdbs_layout *layout_for(own_records *own, const sdbs_reading *reading, int64_t record) {
    sdbs_layout *usual = own->layout;
    if (usual && fits(usual, reading, record))
        return sdbs_layout_retain(usual);
    sdbs_layout *layout = make_layout(own->pool->owner, reading, record);
    if (layout && !usual && atomic_compare_exchange_strong(&own->layout, &usual, layout))
        sdbs_layout_retain(layout);
    return layout;
}

/* Fills in a table of `count` records from `first` on. Keys stay in the index. */
static bool fill_table(sdbs_table *table, const sdbs_records *records, const sdbs_reading *reading,
                       int64_t first, int64_t count) {
    int columns = table->layout->column_count, skipped = first_value_column(records);
    sdbs_cell *cells = sdbs_keep_memory(&table->keeper, count * columns, sizeof *cells);
    for (int column = 0; cells && column < columns; column++) {
        table->columns[column] = (sdbs_column){.storage = SDBS_CELLS, .cells = cells};
        for (int64_t record = first; record < first + count; record++) {
            sdbs_bytes bytes = reading->records[record].key;
            if (column >= skipped) {
                const sdbs_value *value = &values_of(reading, record)[column - skipped];
                bytes = (sdbs_bytes){value->data, (size_t)value->size};
            }
            *cells++ = (sdbs_cell){.data = (const char *)bytes.data, .length = (int64_t)bytes.size};
        }
    }
    if (cells)
        sdbs_table_finish(table);
    return cells;
}

/* Neighbours of one layout share a table. The first table takes over `buffer`, and the rest keep
 * the first. */
static sdbs_code add_tables(own_records *own, const sdbs_reading *reading, void *buffer,
                            const int64_t *positions, sdbs_block *out, sdbs_error *error) {
    sdbs_table *owner = NULL;
    sdbs_code code = SDBS_OK;
    for (int64_t first = 0, end; first < reading->count && !code; first = end) {
        sdbs_layout *layout = layout_for(own, reading, first);
        sdbs_table *table = sdbs_table_new(layout);
        sdbs_layout_release(layout);
        if (!table) {
            code = sdbs_fail_memory(error);
            break;
        }
        for (end = first + 1; end < reading->count && fits(table->layout, reading, end);)
            end++;
        bool kept = owner
                        ? sdbs_keep(&table->keeper, sdbs_table_release, sdbs_table_retain(owner, 1))
                        : sdbs_keep(&table->keeper, sdbs_buffer_free, buffer);
        buffer = NULL;
        owner = owner ? owner : table;
        code = kept && fill_table(table, own->pool->owner, reading, first, end - first)
                   ? sdbs_block_add_table(out, table, positions + first, end - first, error)
                   : sdbs_fail_memory(error);
        sdbs_table_release(table);
    }
    sdbs_buffer_free(buffer);
    return code;
}

static sdbs_code parse_lines(const sdbs_records *records, const sdbs_reading *reading,
                             const int64_t *positions, sdbs_block *out, sdbs_error *error) {
    sdbs_code code = sdbs_block_reserve(out, reading->count, error);
    sdbs_host_enter();
    for (int64_t i = 0; i < reading->count && !code; i++) {
        sdbs_row row = {.origin = (uint64_t)positions[i]};
        if (!(code = records->calls->parse(records, reading, i, &row.handle, error)))
            out->rows[out->count++] = row;
    }
    return code;
}

static sdbs_code read_into_buffer(sdbs_context *context, own_records *own, sdbs_reading *reading,
                                  const int64_t *positions, sdbs_block *out) {
    sdbs_records *records = own->pool->owner;
    uint8_t *buffer = sdbs_buffer_allocate(context->buffers, (size_t)reading->bytes + 1);
    if (!buffer)
        return sdbs_fail_memory(context->error);
    for (int64_t i = 0, at = 0; i < reading->value_count; at += reading->values[i++].size)
        reading->values[i].data = buffer + at;
    sdbs_code code = sdbs_records_read(records, reading, context->error);
    /* What fails from here on concerns an earlier row than any that could not be read. */
    sdbs_error earlier = {0};
    if (is_parsed(records)) {
        parse_lines(records, reading, positions, out, &earlier);
        sdbs_buffer_free(buffer);
    } else {
        add_tables(own, reading, buffer, positions, out, &earlier);
    }
    return earlier.code ? sdbs_error_move(context->error, &earlier) : code;
}

static sdbs_code read_into_objects(sdbs_context *context, sdbs_records *records,
                                   sdbs_reading *reading, const int64_t *positions,
                                   sdbs_block *out) {
    int64_t first = out->count;
    sdbs_error later = {0};
    sdbs_code code = sdbs_block_reserve(out, reading->count, &later);
    sdbs_host_enter();
    for (int64_t i = 0; i < reading->count && !code; i++) {
        sdbs_row row = {.origin = (uint64_t)positions[i]};
        if (!(code = records->calls->prepare(records, reading, i, &row.handle, &later)))
            out->rows[out->count++] = row;
    }
    reading->count = out->count - first;
    code = sdbs_records_read(records, reading, context->error);
    sdbs_block_truncate(out, first + reading->count);
    if (!code && later.code)
        return sdbs_error_move(context->error, &later);
    sdbs_error_clear(&later);
    return code;
}

/* Only the host can put such a suffix in lower case. */
static bool has_odd_suffix(const sdbs_reading *reading) {
    for (int64_t i = 0; i < reading->value_count; i++) {
        sdbs_bytes suffix = reading->values[i].member.suffix;
        for (size_t at = 0; at < suffix.size; at++) {
            if (suffix.data[at] == 0 || suffix.data[at] >= 0x80)
                return true;
        }
    }
    return false;
}

static sdbs_code read_rows(sdbs_context *context, own_records *own, const int64_t *positions,
                           int64_t count, sdbs_block *out) {
    sdbs_records *records = own->pool->owner;
    sdbs_reading reading = {0};
    sdbs_error later = {0};
    sdbs_records_find(records, positions, count, &reading, &later);
    bool large = records->kind >= SDBS_TFRECORDS && reading.bytes >= LARGE_RECORD * reading.count;
    sdbs_code code = SDBS_OK;
    if (reading.count)
        code = (own->for_python && large) || has_odd_suffix(&reading)
                   ? read_into_objects(context, records, &reading, positions, out)
                   : read_into_buffer(context, own, &reading, positions, out);
    if (!code && later.code)
        code = sdbs_error_move(context->error, &later);
    sdbs_error_clear(&later);
    sdbs_reading_free(&reading);
    return code;
}

static sdbs_code eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                      int64_t *positions, int64_t count, sdbs_block *out) {
    (void)epoch_key;
    own_records *own = stage->own;
    int64_t start = sdbs_context_begin(context, stage), first = out->count;
    sdbs_code code = SDBS_OK;
    for (int64_t done = 0; done < count && !code; done += MOST_AT_ONCE) {
        if (!(code = sdbs_context_check(context)) &&
            !(code = sdbs_pool_watch(own->pool, context->error)))
            code = read_rows(context, own, positions + done, sdbs_min(MOST_AT_ONCE, count - done),
                             out);
    }
    sdbs_context_charge(context, stage, out->count - first, start);
    return code;
}

const sdbs_op sdbs_records_op = {
    .name = "records",
    .arity = SDBS_ONE_INPUT,
    .parameters = parameters,
    .size = sizeof(own_records),
    .traits = traits,
    .measure = measure,
    .eval = eval,
    .cursor = &sdbs_never_a_stream,
    .move_shard = sdbs_shard_stays,
};
