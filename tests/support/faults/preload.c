/* Preloaded into a server, this fails chosen calls and counts live allocations. The test steers
 * it through the shared file that $FAULTS_FILE names; support/faults/__init__.py has its side. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct control {
    _Atomic int64_t armed;
    _Atomic int64_t calls; /* of the function, since it was armed */
    int64_t first, last;   /* the calls that fail, counting from 1 */
    _Atomic int64_t live_allocations;
    char function[32];
};

static struct control *control;

__attribute__((constructor)) static void map_control(void)
{
    const char *path = getenv("FAULTS_FILE");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    void *shared = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared == MAP_FAILED)
        abort();
    close(fd);
    control = shared;
}

static bool fails(const char *name)
{
    if (!control || !control->armed || strcmp(name, control->function) != 0)
        return false;
    int64_t number = ++control->calls;
    return number >= control->first && number <= control->last;
}

/* Every argument and result below is an integer or a pointer, so one signature serves. */
typedef long call(long, long, long, long, long, long, long);

#define WRAP(name, failure, cause, after)                                                          \
    long faulty_##name(long a, long b, long c, long d, long e, long f, long g) __asm__(#name);     \
    long faulty_##name(long a, long b, long c, long d, long e, long f, long g)                     \
    {                                                                                              \
        static call *_Atomic real;                                                                 \
        if (!real)                                                                                 \
            real = (call *)dlsym(RTLD_NEXT, #name);                                                \
        if (fails(#name)) {                                                                        \
            errno = (cause);                                                                       \
            return (failure);                                                                      \
        }                                                                                          \
        long result = real(a, b, c, d, e, f, g);                                                   \
        if (control && (after))                                                                    \
            control->live_allocations++;                                                           \
        return result;                                                                             \
    }
#define ALLOCATOR(name, is_new) WRAP(name, 0, ENOMEM, is_new)
#define FAULTY(name, failure, cause) WRAP(name, failure, cause, false)

// clang-format off
ALLOCATOR(malloc, result)
ALLOCATOR(calloc, result)
ALLOCATOR(aligned_alloc, result)
ALLOCATOR(realloc, result && !a)
WRAP(posix_memalign, ENOMEM, ENOMEM, (int)result == 0)
FAULTY(mallocx, 0, ENOMEM)
FAULTY(rallocx, 0, ENOMEM)
FAULTY(mmap, -1, ENOMEM)
FAULTY(mremap, -1, ENOMEM)
FAULTY(madvise, -1, ENOMEM)
FAULTY(memfd_create, -1, EMFILE)
FAULTY(ftruncate, -1, ENOSPC)
FAULTY(fallocate, -1, ENOSPC)
FAULTY(pthread_create, EAGAIN, EAGAIN)
FAULTY(open, -1, EMFILE)
FAULTY(fopen, 0, EMFILE)
FAULTY(opendir, 0, EMFILE)
FAULTY(readdir, 0, EIO)
FAULTY(realpath, 0, EIO)
FAULTY(stat, -1, EIO)
FAULTY(lstat, -1, EIO)
FAULTY(fstat, -1, EIO)
FAULTY(fstatat, -1, EIO)
FAULTY(read, -1, EIO)
FAULTY(pread, -1, EIO)
FAULTY(write, -1, ENOSPC)
FAULTY(rename, -1, ENOSPC)
FAULTY(fcntl, -1, ENOLCK)
FAULTY(eventfd, -1, EMFILE)
FAULTY(getrandom, -1, ENOSYS)
FAULTY(syscall, -1, ENOSYS)
FAULTY(accept4, -1, EMFILE)
FAULTY(getsockopt, -1, ENOBUFS)
FAULTY(sendmsg, -1, ENOBUFS)
FAULTY(recvmsg, -1, ENOMEM)
FAULTY(io_uring_queue_init, -ENOMEM, ENOMEM)
FAULTY(io_uring_register_probe, -ENOMEM, ENOMEM)
FAULTY(io_uring_submit, -EAGAIN, EAGAIN)
// clang-format on

void counted_free(void *pointer) __asm__("free");
void counted_free(void *pointer)
{
    static void (*_Atomic real)(void *);
    if (!real)
        real = (void (*)(void *))dlsym(RTLD_NEXT, "free");
    if (control && pointer)
        control->live_allocations--;
    real(pointer);
}
