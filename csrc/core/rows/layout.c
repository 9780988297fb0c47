#include "core/rows/layout.h"

#include "core/base/assert.h"
#include "core/base/grow.h"

#define FIRST_CAPACITY 4

sdbs_layout *sdbs_layout_new(void) {
    sdbs_layout *layout = calloc(1, sizeof *layout);
    if (layout)
        atomic_init(&layout->references, 1);
    return layout;
}

static bool add_part(sdbs_layout *layout, sdbs_part part) {
    if (!layout || layout->failed)
        return false;
    int64_t needed = sdbs_max(FIRST_CAPACITY, layout->part_count + 1);
    layout->failed =
        !sdbs_grow(&layout->parts, &layout->part_capacity, needed, sizeof *layout->parts) ||
        !sdbs_grow(&layout->types, &layout->type_capacity, needed, sizeof *layout->types);
    if (layout->failed)
        return false;
    part.column = layout->column_count;
    layout->parts[layout->part_count++] = part;
    return true;
}

void sdbs_layout_add_group(sdbs_layout *layout, sdbs_name key, sdbs_node node, int children,
                           sdbs_name like) {
    add_part(layout, (sdbs_part){.node = node, .children = children, .key = key, .like = like});
}

void sdbs_layout_add_leaf(sdbs_layout *layout, sdbs_name key, sdbs_type type) {
    if (add_part(layout, (sdbs_part){.node = SDBS_LEAF, .key = key}))
        layout->types[layout->column_count++] = type;
}

void sdbs_layout_add_copy(sdbs_layout *layout, sdbs_name key, sdbs_layout *other, int replaced,
                          const sdbs_type *type) {
    /* The copy borrows the other's keys and dtypes. */
    if (layout && !sdbs_keep(&layout->keeper, sdbs_layout_release, sdbs_layout_retain(other)))
        layout->failed = true;
    for (int i = 0; i < other->part_count; i++) {
        const sdbs_part *part = &other->parts[i];
        sdbs_name name = i ? part->key : key;
        if (type && i == replaced) {
            sdbs_layout_add_leaf(layout, name, *type);
            i = part->end - 1;
        } else if (part->node == SDBS_LEAF) {
            sdbs_layout_add_leaf(layout, name, other->types[part->column]);
        } else {
            sdbs_layout_add_group(layout, name, part->node, part->children, part->like);
        }
    }
}

static uint64_t hash_name(uint64_t hash, sdbs_name name) {
    if (!name.text)
        return name.hash ? sdbs_hash(hash, name.hash) : hash;
    size_t size = strlen(name.text);
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, name.text + at, (size_t)sdbs_min(sizeof word, (int64_t)(size - at)));
        hash = sdbs_hash(hash, word);
    }
    return sdbs_hash(hash, size);
}

static uint64_t hash_type(uint64_t hash, const sdbs_type *type) {
    uint64_t packed = (uint64_t)type->content | (uint64_t)type->appearance << 4U |
                      (uint64_t)type->axes << 8U | (uint64_t)(unsigned char)type->kind << 16U |
                      (uint64_t)type->item_bytes << 24U;
    return sdbs_hash(hash ^ type->dtype_hash, packed);
}

sdbs_layout *sdbs_layout_finish(sdbs_layout *layout) {
    if (!layout || layout->failed) {
        sdbs_layout_release(layout);
        return NULL;
    }
    uint64_t hash = 0;
    /* Backwards, so that each part's children already know where they end. */
    for (int i = layout->part_count - 1; i >= 0; i--) {
        sdbs_part *part = &layout->parts[i];
        part->end = i + 1;
        for (int child = 0; child < part->children; child++) {
            SDBS_ASSERT(part->end < layout->part_count);
            part->end = layout->parts[part->end].end;
        }
        hash = hash_name(hash, part->key);
        if (part->node == SDBS_LEAF) {
            hash = hash_type(hash, &layout->types[part->column]);
            layout->has_objects |= layout->types[part->column].content == SDBS_OBJECTS;
        } else {
            hash = sdbs_hash(hash_name(hash, part->like),
                             ~((uint64_t)part->children << 2U | part->node));
        }
    }
    SDBS_ASSERT(layout->part_count > 0 && layout->parts[0].end == layout->part_count);
    layout->signature = hash;
    return layout;
}

sdbs_layout *sdbs_layout_retain(sdbs_layout *layout) {
    atomic_fetch_add_explicit(&layout->references, 1, memory_order_relaxed);
    return layout;
}

void sdbs_layout_release(void *released) {
    sdbs_layout *layout = released;
    if (!layout || atomic_fetch_sub(&layout->references, 1) > 1)
        return;
    sdbs_keeper_free(&layout->keeper);
    free(layout->parts);
    free(layout->types);
    free(layout);
}

int sdbs_layout_find(const sdbs_layout *layout, int part, const char *key) {
    for (int child = part + 1; child < layout->parts[part].end; child = layout->parts[child].end) {
        const char *text = layout->parts[child].key.text;
        if (text && strcmp(text, key) == 0)
            return child;
    }
    return -1;
}

int sdbs_layout_child(const sdbs_layout *layout, int part, int64_t index) {
    int children = layout->parts[part].children, child = part + 1;
    if (index < -children || index >= children)
        return -1;
    for (int64_t left = index < 0 ? index + children : index; left; left--)
        child = layout->parts[child].end;
    return child;
}
