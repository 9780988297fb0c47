/* The stated limits. The binding exports them, so that Python refuses by the same numbers. */
#ifndef SDBS_BASE_LIMITS_H
#define SDBS_BASE_LIMITS_H

#define SDBS_MAX_NESTING 32
#define SDBS_MAX_STAGES 1000 /* one after another */
#define SDBS_MAX_GRAPH_STAGES 100000
#define SDBS_MAX_ROW_BYTES (1L << 30)
#define SDBS_MAX_THREADS 1024

#endif
