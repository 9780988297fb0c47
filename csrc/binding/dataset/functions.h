/* Python's side of sdbs_functions, which calls.c puts together. */
#ifndef SDBS_BINDING_DATASET_FUNCTIONS_H
#define SDBS_BINDING_DATASET_FUNCTIONS_H

#include "binding/dataset/plan.h"

/* In combine.c. */
sdbs_code sdbs_python_collate(const sdbs_stage *stage, const sdbs_collator *collator,
                              sdbs_row *rows, int64_t count, int64_t position,
                              sdbs_buffers *buffers, void **batch, sdbs_error *error);
sdbs_code sdbs_python_make_tuple(sdbs_row *rows, int64_t count, void **tuple, sdbs_error *error);
sdbs_code sdbs_python_pad(void *pad, sdbs_layout *layout, int column, bool again,
                          sdbs_pad_item *item, sdbs_error *error);
sdbs_code sdbs_python_stack_objects(const sdbs_row *rows, int64_t count, int column,
                                    sdbs_buffers *buffers, void **batch, sdbs_error *error);

/* In weigh.c. */
int64_t sdbs_python_weigh(void *handle);

#endif
