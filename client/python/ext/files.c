/* Listing files exactly as the server does. */
#include "module.h"

#include "contract/files.h"

#include <pthread.h>
#include <time.h>

enum {
    SIGNAL_POLL_NS = 50000000,
    SECOND_NS = 1000000000
};

struct search {
    const char **patterns;
    size_t count;
    atomic_bool stop;
    struct ws_files files;
    struct ws_error err;
    int rc;
};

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

static void *run_search(void *context)
{
    struct search *search = context;
    search->rc =
        ws_files_find(&search->files, search->patterns, search->count, &search->stop, &search->err);
    return NULL;
}

static bool joins_soon(pthread_t thread)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += SIGNAL_POLL_NS;
    until.tv_sec += until.tv_nsec / SECOND_NS;
    until.tv_nsec %= SECOND_NS;
    return pthread_timedjoin_np(thread, NULL, &until) == 0;
}

/* Searches on another thread, so that this one can run signal handlers. Returns 0, or -1 with an
 * exception set. */
static int await_search(struct search *search)
{
    PyThreadState *state = PyEval_SaveThread();
    pthread_t thread;
    bool done = pthread_create(&thread, NULL, run_search, search) != 0;
    if (done)
        run_search(search);
    while (!done && !joins_soon(thread)) {
        PyEval_RestoreThread(state);
        search->stop = search->stop || PyErr_CheckSignals();
        state = PyEval_SaveThread();
    }
    PyEval_RestoreThread(state);
    if (search->rc && !search->stop)
        ws_py_raise(&search->err);
    return search->rc || search->stop ? -1 : 0;
}

/* A new tuple of bytes. */
static PyObject *encode_all(PyObject *argument)
{
    PyObject *patterns = PySequence_Tuple(argument);
    PyObject *encoded = patterns ? PyTuple_New(PyTuple_GET_SIZE(patterns)) : NULL;
    for (Py_ssize_t i = 0; encoded && i < PyTuple_GET_SIZE(patterns); i++) {
        PyObject *item;
        if (PyUnicode_FSConverter(PyTuple_GET_ITEM(patterns, i), &item))
            PyTuple_SET_ITEM(encoded, i, item);
        else
            Py_CLEAR(encoded);
    }
    Py_XDECREF(patterns);
    return encoded;
}

/* All patterns go into one search, which looks at a list of plain files in parallel. */
static PyObject *find_files(PyObject *Py_UNUSED(module), PyObject *argument)
{
    PyObject *encoded = encode_all(argument);
    if (!encoded)
        return NULL;
    struct search search = {.count = (size_t)PyTuple_GET_SIZE(encoded)};
    search.patterns = PyMem_New(const char *, search.count);
    if (!search.patterns) {
        Py_DECREF(encoded);
        return PyErr_NoMemory();
    }
    for (size_t i = 0; i < search.count; i++)
        search.patterns[i] = PyBytes_AS_STRING(PyTuple_GET_ITEM(encoded, i));
    PyObject *list = await_search(&search) ? NULL : to_list(&search.files);
    ws_files_clear(&search.files);
    PyMem_Free((void *)search.patterns);
    Py_DECREF(encoded);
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
