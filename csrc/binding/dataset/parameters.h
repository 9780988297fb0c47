/* Fills in a stage's parameters from its description, by the operation's own list of them. */
#ifndef SDBS_BINDING_DATASET_PARAMETERS_H
#define SDBS_BINDING_DATASET_PARAMETERS_H

#include "binding/runtime.h"

#include "core/plan/plan.h"

/* The description must outlive the stage. Returns 0 or -1. */
int sdbs_parse_stage(PyObject *description, sdbs_stage *stage);

/* A shard travels as (count, index, remainder, offset, unit, least). The first is for "O&". */
int sdbs_parse_shard(PyObject *tuple, void *shard);
PyObject *sdbs_build_shard(const sdbs_shard *shard);

/* The place of `name` among `count` names, or -1 with an exception. */
int sdbs_find_name(const char *name, const char *const *names, int count);

#endif
