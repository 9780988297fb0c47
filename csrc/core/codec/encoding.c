#include "core/codec/encoding.h"

#include <string.h>

#include "core/base/buffers.h"

int64_t sdbs_span_count(sdbs_span *span) {
    uint64_t count = 0;
    for (unsigned shift = 0; shift < 63; shift += 7) {
        unsigned byte = (unsigned)sdbs_span_byte(span);
        count |= (uint64_t)(byte & 127U) << shift;
        if (byte < 128)
            return span->failed ? 0 : (int64_t)count;
    }
    span->failed = true;
    return 0;
}

void sdbs_span_align(sdbs_span *span) {
    sdbs_span_take(span, (int64_t)(-(uint64_t)span->read % SDBS_ALIGNMENT));
}

bool sdbs_span_equal(sdbs_span one, sdbs_span other) {
    return one.size == other.size && (!one.size || one.bytes == other.bytes ||
                                      memcmp(one.bytes, other.bytes, (size_t)one.size) == 0);
}

/* Even an empty span has an address, so that taking nothing from it succeeds. */
static sdbs_span span_of(const char *bytes, int64_t size) {
    return (sdbs_span){.bytes = bytes ? bytes : "", .size = bytes ? size : 0};
}

static sdbs_span take_span(sdbs_span *from, int64_t size) {
    return span_of(sdbs_span_take(from, size), size);
}

void sdbs_draft_clear(sdbs_draft *draft) {
    sdbs_rope_clear(&draft->form);
    sdbs_rope_clear(&draft->sizes);
    sdbs_rope_clear(&draft->data);
}

void sdbs_draft_free(sdbs_draft *draft) {
    sdbs_rope_free(&draft->form);
    sdbs_rope_free(&draft->sizes);
    sdbs_rope_free(&draft->data);
}

sdbs_encoded sdbs_draft_outline(const sdbs_draft *draft) {
    return (sdbs_encoded){.form = span_of(draft->form.copied, draft->form.size),
                          .sizes = span_of(draft->sizes.copied, draft->sizes.size),
                          .data = span_of(NULL, 0)};
}

void sdbs_head_write(sdbs_rope *to, const sdbs_encoded *row, const sdbs_encoded *model) {
    bool same_form = model && sdbs_span_equal(row->form, model->form);
    bool same_sizes = same_form && sdbs_span_equal(row->sizes, model->sizes);
    sdbs_rope_add(to, &row->origin, sizeof row->origin);
    sdbs_rope_add_count(to, same_form ? 0 : row->form.size);
    sdbs_rope_add_count(to, same_sizes ? 0 : row->sizes.size + 1);
    if (!same_form)
        sdbs_rope_add(to, row->form.bytes, row->form.size);
    if (!same_sizes)
        sdbs_rope_add(to, row->sizes.bytes, row->sizes.size);
}

void sdbs_head_read(sdbs_span *from, sdbs_encoded *row, const sdbs_encoded *model) {
    const char *origin = sdbs_span_take(from, sizeof row->origin);
    int64_t form_bytes = sdbs_span_count(from);
    int64_t sizes_mark = sdbs_span_count(from);
    if (!origin || (form_bytes ? !sizes_mark : !model)) {
        from->failed = true;
        return;
    }
    memcpy(&row->origin, origin, sizeof row->origin);
    row->form = form_bytes ? take_span(from, form_bytes) : model->form;
    row->sizes = sizes_mark ? take_span(from, sizes_mark - 1) : model->sizes;
}

void sdbs_message_write(sdbs_rope *to, const sdbs_draft *draft, uint64_t origin,
                        const sdbs_draft *previous) {
    sdbs_encoded row = sdbs_draft_outline(draft);
    sdbs_encoded model = previous ? sdbs_draft_outline(previous) : row;
    row.origin = origin;
    sdbs_head_write(to, &row, previous ? &model : NULL);
    sdbs_rope_add_count(to, draft->data.size);
    if (draft->data.size >= SDBS_LARGE_VALUE)
        sdbs_rope_align(to);
    sdbs_rope_join(to, &draft->data);
}

void sdbs_message_read(sdbs_span *from, sdbs_encoded *row) {
    sdbs_encoded model = *row;
    sdbs_head_read(from, row, model.form.size ? &model : NULL);
    int64_t data_bytes = sdbs_span_count(from);
    if (data_bytes >= SDBS_LARGE_VALUE)
        sdbs_span_align(from);
    row->data = take_span(from, data_bytes);
}
