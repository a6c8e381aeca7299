/* Listing files exactly as the server does. */
#include "module.h"

#include "contract/files.h"

static PyObject *to_list(const struct ws_files *files)
{
    PyObject *list = PyList_New((Py_ssize_t)files->count);
    for (size_t i = 0; list && i < files->count; i++) {
        const struct ws_file *file = &files->items[i];
        PyObject *item =
            Py_BuildValue("NKn", PyUnicode_DecodeFSDefault(file->path),
                          (unsigned long long)file->bytes, (Py_ssize_t)file->root_bytes);
        if (item)
            PyList_SET_ITEM(list, (Py_ssize_t)i, item);
        else
            Py_CLEAR(list);
    }
    return list;
}

/* Returns 0, or -1 with an exception set. */
static int find_one(struct ws_files *files, PyObject *pattern)
{
    PyObject *encoded;
    if (!PyUnicode_FSConverter(pattern, &encoded))
        return -1;
    const char *text = PyBytes_AS_STRING(encoded);
    struct ws_error err;
    int rc;
    Py_BEGIN_ALLOW_THREADS
    rc = ws_files_find(files, &text, 1, &err);
    Py_END_ALLOW_THREADS
    Py_DECREF(encoded);
    if (!rc)
        return PyErr_CheckSignals();
    ws_py_raise(&err);
    return -1;
}

static PyObject *find_files(PyObject *Py_UNUSED(module), PyObject *argument)
{
    PyObject *patterns = PySequence_Tuple(argument);
    if (!patterns)
        return NULL;
    struct ws_files files = {0};
    int rc = 0;
    for (Py_ssize_t i = 0; !rc && i < PyTuple_GET_SIZE(patterns); i++)
        rc = find_one(&files, PyTuple_GET_ITEM(patterns, i));
    PyObject *list = rc ? NULL : to_list(&files);
    ws_files_clear(&files);
    Py_DECREF(patterns);
    return list;
}

static PyObject *is_clutter(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *name;
    int is_folder;
    if (!PyArg_ParseTuple(args, "O&p", PyUnicode_FSConverter, &name, &is_folder))
        return NULL;
    bool clutter = ws_name_is_clutter(PyBytes_AS_STRING(name), is_folder);
    Py_DECREF(name);
    return PyBool_FromLong(clutter);
}

int ws_py_add_files(PyObject *module)
{
    static PyMethodDef functions[] = {{"find_files", find_files, METH_O, NULL},
                                      {"is_clutter", is_clutter, METH_VARARGS, NULL},
                                      {0}};
    return PyModule_AddFunctions(module, functions);
}
