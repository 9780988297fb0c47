/* The module sdbs._jpeg. It is apart from sdbs._core so that only it links libjpeg-turbo, and sdbs
 * still builds and loads where that library is missing. */
#include <Python.h>

#include "jpeg/decode.h"

PyMODINIT_FUNC PyInit__jpeg(void) {
    static PyModuleDef definition = {
        .m_base = PyModuleDef_HEAD_INIT,
        .m_name = "sdbs._jpeg",
        .m_doc = "libjpeg-turbo's decoder, as a capsule for sdbs._core. Private.",
        .m_size = -1,
    };
    PyObject *capsule = PyCapsule_New((void *)&sdbs_turbo_decoder, SDBS_DECODER_CAPSULE, NULL);
    PyObject *module = capsule ? PyModule_Create(&definition) : NULL;
    if (module && (PyModule_AddObjectRef(module, "decoder", capsule) < 0 ||
                   PyModule_AddStringConstant(module, "version", sdbs_turbo_version) < 0))
        Py_CLEAR(module);
    Py_XDECREF(capsule);
#ifdef Py_GIL_DISABLED
    if (module)
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
