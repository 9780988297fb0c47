/* Assertions of what the code relies on. Only builds with SDBS_DEBUG check them: the C tests and
 * the checking build of the extension. */
#ifndef SDBS_BASE_ASSERT_H
#define SDBS_BASE_ASSERT_H

#ifdef SDBS_DEBUG
#include <stdio.h>
#include <stdlib.h>

#define SDBS_ASSERT(condition)                                                                     \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : ((void)fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition),        \
            abort()))
#else
#define SDBS_ASSERT(condition) ((void)0)
#endif

#endif
