/* Turns load_image's arguments, which Python has checked, into its native stage. */
#include "binding/module.h"

#include "core/image/load.h"

#define NATIVE_CAPSULE "sdbs.native"

static void free_loader(PyObject *capsule) {
    PyMem_RawFree(PyCapsule_GetPointer(capsule, NATIVE_CAPSULE));
}

static PyObject *image_loader(PyObject *module, PyObject *arguments, PyObject *keywords) {
    (void)module;
    static char *names[] = {"size",  "crop",    "resize",   "scale",   "ratio",
                            "flip",  "bicubic", "channels", "planar",  "item_size",
                            "items", "exif",    "draft",    "decoder", NULL};
    sdbs_image_loader loader = {0};
    sdbs_crop *crop = &loader.crop;
    sdbs_pixel_format *format = &loader.format;
    int height, width, shorter_side, flip, bicubic, planar, exif, draft;
    const char *kind, *items;
    Py_ssize_t item_bytes;
    PyObject *decoder;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "(ii)zi(dd)(dd)ppipiy#ppO", names,
                                     &height, &width, &kind, &shorter_side, &crop->scale[0],
                                     &crop->scale[1], &crop->ratio[0], &crop->ratio[1], &flip,
                                     &bicubic, &format->channels, &planar, &format->item_size,
                                     &items, &item_bytes, &exif, &draft, &decoder))
        return NULL;
    if ((size_t)item_bytes > sizeof format->items)
        return PyErr_Format(PyExc_ValueError, "items has %zd bytes, too many", item_bytes);
    if (decoder != Py_None &&
        !(loader.decoder = PyCapsule_GetPointer(decoder, SDBS_DECODER_CAPSULE)))
        return NULL;
    if (kind)
        crop->kind = strcmp(kind, "random") ? SDBS_CROP_CENTER : SDBS_CROP_RANDOM;
    crop->width = width;
    crop->height = height;
    crop->shorter_side = shorter_side;
    crop->flip = flip;
    format->planar = planar;
    memcpy(&format->items, items, (size_t)item_bytes);
    loader.filter = bicubic ? SDBS_BICUBIC : SDBS_BILINEAR;
    loader.exif = exif;
    loader.draft = draft;
    sdbs_image_loader_finish(&loader);

    sdbs_image_loader *kept = PyMem_RawMalloc(sizeof loader);
    if (!kept)
        return PyErr_NoMemory();
    *kept = loader;
    PyObject *capsule = PyCapsule_New(kept, NATIVE_CAPSULE, free_loader);
    if (!capsule)
        PyMem_RawFree(kept);
    return capsule;
}

int sdbs_add_images(PyObject *module) {
    static PyMethodDef functions[] = {
        {"image_loader", SDBS_METHOD(image_loader), METH_VARARGS | METH_KEYWORDS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions) ||
                   PyModule_AddIntConstant(module, "MAX_PIXELS", SDBS_MAX_PIXELS) ||
                   PyModule_AddIntConstant(module, "MAX_SIDE", SDBS_MAX_SIDE)
               ? -1
               : 0;
}
