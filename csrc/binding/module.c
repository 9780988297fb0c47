#define SDBS_IMPORTS_NUMPY
#include "binding/module.h"

#include "binding/sequences/sequences.h"
#include "core/base/limits.h"

static int add_limits(PyObject *module) {
    return PyModule_AddIntConstant(module, "MAX_NESTING", SDBS_MAX_NESTING) ||
                   PyModule_AddIntConstant(module, "MAX_STAGES", SDBS_MAX_STAGES) ||
                   PyModule_AddIntConstant(module, "MAX_GRAPH_STAGES", SDBS_MAX_GRAPH_STAGES) ||
                   PyModule_AddIntConstant(module, "MAX_ROW_BYTES", SDBS_MAX_ROW_BYTES) ||
                   PyModule_AddIntConstant(module, "MAX_THREADS", SDBS_MAX_THREADS)
               ? -1
               : 0;
}

static int (*const parts[])(PyObject *module) = {
    // clang-format off
    sdbs_runtime_init,
    add_limits,
    sdbs_message_init,
    sdbs_cache_store_init,
    sdbs_service_init,
    sdbs_add_buffers,
    sdbs_add_table,
    sdbs_add_threads,
    sdbs_add_plan,
    sdbs_add_pass,
    sdbs_add_limiter,
    sdbs_add_element_functions,
    sdbs_framer_init,
    sdbs_examples_init,
    sdbs_add_files,
    sdbs_add_images,
    sdbs_add_planners,
    sdbs_add_token_files,
    sdbs_add_tap,
    sdbs_add_batching,
    // clang-format on
};

PyMODINIT_FUNC PyInit__core(void) {
    static PyModuleDef definition = {
        .m_base = PyModuleDef_HEAD_INIT,
        .m_name = "sdbs._core",
        .m_doc = "The C core of sdbs. Private: use the sdbs package.",
        .m_size = -1,
    };
    import_array();
    PyObject *module = PyModule_Create(&definition);
    for (size_t i = 0; module && i < sizeof parts / sizeof *parts; i++) {
        if (parts[i](module) < 0)
            Py_CLEAR(module);
    }
#ifdef Py_GIL_DISABLED
    if (module)
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
