/* Images: the codec as a capsule, decoding one image, and the pixel work of the blends. */
#include "module.h"

#include "contract/checked.h"
#include "image/choices.h"
#include "image/image.h"

static void free_codec(PyObject *capsule)
{
    free(PyCapsule_GetPointer(capsule, WS_CODEC_CAPSULE));
}

/* A converter for "O&". */
static int to_codec(PyObject *capsule, const struct ws_image_codec **out)
{
    *out = PyCapsule_GetPointer(capsule, WS_CODEC_CAPSULE);
    if (*out && PyCapsule_GetDestructor(capsule) == free_codec)
        return 1;
    PyErr_SetString(PyExc_TypeError, "expected the capsule of an image codec");
    return 0;
}

#define FIELD(name) offsetof(struct ws_image_options, name)

/* Each keyword is a tuple, or a lone value, of numbers that lie in a row from its field. */
static const struct keyword {
    const char *name;
    size_t offset;
    const char *types; /* i for an int or an enum, b for a bool, d for a double, f for a float */
} KEYWORDS[] = {
    {"size", FIELD(size), "ii"},
    {"channels", FIELD(channels), "i"},
    {"raw_size", FIELD(raw_size), "ii"},
    {"raw_channels", FIELD(raw_channels), "i"},
    {"max_pixels", FIELD(max_pixels), "i"},
    {"exif_orientation", FIELD(exif_orientation), "b"},
    {"draft", FIELD(draft), "b"},
    {"verify", FIELD(verify), "b"},
    {"crop", FIELD(crop), "i"},
    {"resize", FIELD(resize), "b"},
    {"fraction", FIELD(fraction), "d"},
    {"scale", FIELD(scale), "dd"},
    {"ratio", FIELD(ratio), "dd"},
    {"hflip", FIELD(hflip), "d"},
    {"vflip", FIELD(vflip), "d"},
    {"rotate", FIELD(rotate), "dd"},
    {"shear", FIELD(shear), "dd"},
    {"zoom", FIELD(zoom), "dd"},
    {"shift", FIELD(shift), "d"},
    {"fill", FIELD(fill), "i"},
    {"brightness", FIELD(brightness), "dd"},
    {"contrast", FIELD(contrast), "dd"},
    {"saturation", FIELD(saturation), "dd"},
    {"sample", FIELD(sample), "i"},
    {"planar", FIELD(planar), "b"},
    {"gain", FIELD(gain), "ffff"},
    {"bias", FIELD(bias), "ffff"},
};

static bool parse_keyword(PyObject *value, const char *types, uint8_t *field)
{
    size_t count = strlen(types), step = *types == 'd' ? sizeof(double) : sizeof(int);
    if (count == 1)
        return PyArg_Parse(value, types, field);
    char format[8];
    snprintf(format, sizeof format, "(%s)", types);
    return PyArg_Parse(value, format, field, field + step, field + 2 * step, field + 3 * step);
}

static bool parse_options(PyObject *given, struct ws_image_options *options)
{
    for (const struct keyword *key = KEYWORDS; key < KEYWORDS + WS_COUNT_OF(KEYWORDS); key++) {
        PyObject *value = PyMapping_GetItemString(given, key->name);
        bool parsed = value && parse_keyword(value, key->types, (uint8_t *)options + key->offset);
        Py_XDECREF(value);
        if (!parsed)
            return false;
    }
    return true;
}

static PyObject *image_codec(PyObject *Py_UNUSED(module), PyObject *given)
{
    struct ws_image_options options = {0};
    if (!parse_options(given, &options))
        return NULL;
    struct ws_image_codec *image = malloc(sizeof *image);
    if (!image)
        return PyErr_NoMemory();
    struct ws_error err;
    PyObject *capsule = ws_image_codec_init(image, &options, &err)
                            ? ws_py_raise(&err)
                            : PyCapsule_New(image, WS_CODEC_CAPSULE, free_codec);
    if (!capsule)
        free(image);
    return capsule;
}

static PyObject *new_samples(const struct ws_image_options *options, struct ws_size size)
{
    static const int types[] = {NPY_UINT8, NPY_FLOAT32, NPY_UINT16};
    npy_intp sides[] = {options->channels, size.height, size.width, options->channels};
    return PyArray_SimpleNew(3, options->planar ? sides : sides + 1, types[options->sample]);
}

static int run_once(const struct ws_codec *codec, const Py_buffer *in, uint64_t key, void *out,
                    struct ws_error *err)
{
    void *scratch = codec->scratch_new(codec);
    if (!scratch)
        return ws_fail(err, WS_NO_MEMORY, "no memory left to decode an image");
    int rc = codec->run(codec, scratch, in->buf, in->len, key, out, err);
    codec->scratch_free(scratch);
    return rc;
}

static PyObject *decode(const struct ws_image_codec *image, const Py_buffer *in, uint64_t key)
{
    struct ws_error err;
    struct ws_size size;
    int rc = ws_image_measure(image, in->buf, in->len, &size, &err);
    if (rc)
        return ws_py_raise(&err);
    PyObject *samples = new_samples(&image->options, size);
    if (!samples)
        return NULL;
    void *out = PyArray_DATA((PyArrayObject *)samples);
    Py_BEGIN_ALLOW_THREADS
    rc = run_once(&image->codec, in, key, out, &err);
    Py_END_ALLOW_THREADS
    if (!rc)
        return samples;
    Py_DECREF(samples);
    return ws_py_raise(&err);
}

static PyObject *image_decode(PyObject *Py_UNUSED(module), PyObject *args)
{
    const struct ws_image_codec *image;
    Py_buffer in;
    unsigned long long key;
    if (!PyArg_ParseTuple(args, "O&y*K", to_codec, &image, &in, &key))
        return NULL;
    PyObject *samples = decode(image, &in, key);
    PyBuffer_Release(&in);
    return samples;
}

static PyObject *image_choices(PyObject *Py_UNUSED(module), PyObject *args)
{
    const struct ws_image_codec *image;
    struct ws_size size;
    unsigned long long key;
    if (!PyArg_ParseTuple(args, "O&(ii)K", to_codec, &image, &size.height, &size.width, &key))
        return NULL;
    struct ws_image_choices chosen = ws_image_choose(&image->options, size, key);
    return Py_BuildValue(
        "{s(iiii)sNsNsdsdsds(dd)sdsdsd}", "crop", chosen.crop.top, chosen.crop.left,
        chosen.crop.height, chosen.crop.width, "hflip", PyBool_FromLong(chosen.hflip), "vflip",
        PyBool_FromLong(chosen.vflip), "rotate", chosen.rotate, "shear", chosen.shear, "zoom",
        chosen.zoom, "shift", chosen.shift_down, chosen.shift_right, "brightness",
        chosen.brightness, "contrast", chosen.contrast, "saturation", chosen.saturation);
}

static bool is_table(PyArrayObject *array, int type, int dimensions)
{
    return PyArray_TYPE(array) == type && PyArray_NDIM(array) == dimensions &&
           PyArray_ISCARRAY(array);
}

/* Whether `pairs` is int64[n, 2] and names rows of `images`. */
static bool are_pairs(PyArrayObject *pairs, PyArrayObject *images)
{
    if (!is_table(pairs, NPY_INT64, 2) || PyArray_DIM(pairs, 1) != 2)
        return false;
    const int64_t *rows = PyArray_DATA(pairs);
    for (npy_intp i = 0; i < 2 * PyArray_DIM(pairs, 0); i++)
        if (rows[i] < 0 || rows[i] >= PyArray_DIM(images, 0))
            return false;
    return true;
}

static PyObject *refuse_arrays(void)
{
    struct ws_error err;
    ws_error_set(&err, WS_INVALID, "a blend needs whole, writable images and pairs of their rows");
    return ws_py_raise(&err);
}

static PyObject *image_mix(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyArrayObject *images, *pairs, *keep;
    unsigned sample;
    if (!PyArg_ParseTuple(args, "O!IO!O!", &PyArray_Type, &images, &sample, &PyArray_Type, &pairs,
                          &PyArray_Type, &keep))
        return NULL;
    if (!is_table(images, NPY_UINT8, 2) || sample > WS_SAMPLE_BFLOAT16 ||
        !are_pairs(pairs, images) || !is_table(keep, NPY_FLOAT32, 1) ||
        PyArray_DIM(keep, 0) != PyArray_DIM(pairs, 0))
        return refuse_arrays();
    const struct ws_kernels *kernels = ws_kernels_best();
    const int64_t(*pair)[2] = PyArray_DATA(pairs);
    const float *shares = PyArray_DATA(keep);
    size_t count = PyArray_DIM(images, 1) / ws_sample_bytes(sample);
    Py_BEGIN_ALLOW_THREADS
    for (npy_intp i = 0; i < PyArray_DIM(pairs, 0); i++)
        kernels->mix(PyArray_GETPTR1(images, pair[i][0]), PyArray_GETPTR1(images, pair[i][1]),
                     sample, shares[i], count);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

struct patch {
    int64_t top, bottom, left, right;
};

static bool are_patches(PyArrayObject *patches, PyArrayObject *images)
{
    if (!is_table(patches, NPY_INT64, 2) || PyArray_DIM(patches, 1) != 4)
        return false;
    const struct patch *patch = PyArray_DATA(patches);
    for (npy_intp i = 0; i < PyArray_DIM(patches, 0); i++, patch++)
        if (patch->top < 0 || patch->bottom > PyArray_DIM(images, 2) || patch->left < 0 ||
            patch->right < patch->left || patch->right > PyArray_DIM(images, 3))
            return false;
    return true;
}

static void swap_bytes(uint8_t *a, uint8_t *b, size_t bytes)
{
    uint8_t held[4096];
    for (size_t at = 0; at < bytes; at += sizeof held) {
        size_t part = ws_min(sizeof held, bytes - at);
        memmove(held, a + at, part);
        memmove(a + at, b + at, part);
        memmove(b + at, held, part);
    }
}

static void swap_patch(PyArrayObject *images, const int64_t pair[2], struct patch patch)
{
    for (npy_intp plane = 0; plane < PyArray_DIM(images, 1); plane++)
        for (int64_t y = patch.top; y < patch.bottom; y++)
            swap_bytes(PyArray_GETPTR4(images, pair[0], plane, y, patch.left),
                       PyArray_GETPTR4(images, pair[1], plane, y, patch.left),
                       patch.right - patch.left);
}

static PyObject *image_swap(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyArrayObject *images, *pairs, *patches;
    if (!PyArg_ParseTuple(args, "O!O!O!", &PyArray_Type, &images, &PyArray_Type, &pairs,
                          &PyArray_Type, &patches))
        return NULL;
    if (!is_table(images, NPY_UINT8, 4) || !are_pairs(pairs, images) ||
        !are_patches(patches, images) || PyArray_DIM(patches, 0) != PyArray_DIM(pairs, 0))
        return refuse_arrays();
    const int64_t(*pair)[2] = PyArray_DATA(pairs);
    const struct patch *patch = PyArray_DATA(patches);
    Py_BEGIN_ALLOW_THREADS
    for (npy_intp i = 0; i < PyArray_DIM(pairs, 0); i++)
        swap_patch(images, pair[i], patch[i]);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

int ws_py_add_image(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"image_codec", image_codec, METH_O, NULL},
        {"image_decode", image_decode, METH_VARARGS, NULL},
        {"image_choices", image_choices, METH_VARARGS, NULL},
        {"image_mix", image_mix, METH_VARARGS, NULL},
        {"image_swap", image_swap, METH_VARARGS, NULL},
        {0},
    };
    if (PyModule_AddIntConstant(module, "IMAGE_MAX_SIDE", WS_IMAGE_MAX_SIDE) < 0 ||
        PyModule_AddIntConstant(module, "IMAGE_MAX_PIXELS", WS_IMAGE_MAX_PIXELS) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
