/* A Python interpreter with the sanitizer's runtime linked in, to load a sanitized extension.
 * Unlike LD_PRELOAD it leaves alone the shells and compilers that tests start. */
#include <Python.h>

/* The interpreter frees little at exit. The server and the command keep their leak check. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "detect_leaks=0";
}

/* pyarrow holds more locks across a fork than TSan can follow, and orders its calls of memcpy and
 * free by atomics that TSan cannot see. The server and the unit tests keep both checks. */
__attribute__((visibility("default"))) const char *__tsan_default_options(void);
const char *__tsan_default_options(void)
{
    return "detect_deadlocks=0:ignore_interceptors_accesses=1";
}

int main(int argc, char **argv)
{
    return Py_BytesMain(argc, argv);
}
