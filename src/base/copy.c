#include "base/copy.h"

#include "base/number.h"
#include "base/processors.h"
#include "base/threads.h"

#include <string.h>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

// Waking helpers pays only for so many bytes.
enum { LARGE_BYTES = 1 << 20, SHARE_BYTES = 256 << 10, MOST_THREADS = 4 };

typedef struct {
    char *to;
    const char *from;
    int64_t bytes;
    bool passes_caches;
} copy;

// Gives how many of the first bytes it has copied.
static size_t stream(char *to, const char *from, size_t bytes) {
    size_t done = 0;
#ifdef __x86_64__
    enum { VECTOR = sizeof(__m128i) };
    done = (size_t)bz_min((int64_t)(-(uintptr_t)to % VECTOR), (int64_t)bytes);
    memcpy(to, from, done);
    for (; done + VECTOR <= bytes; done += VECTOR)
        _mm_stream_si128((void *)(to + done), _mm_loadu_si128((const void *)(from + done)));
    _mm_sfence();
#else
    (void)to, (void)from, (void)bytes;
#endif
    return done;
}

static void copy_share(void *job, int64_t share) {
    const copy *whole = job;
    const int64_t start = share * SHARE_BYTES;
    const size_t bytes = (size_t)bz_min(SHARE_BYTES, whole->bytes - start);
    char *to = whole->to + start;
    const char *from = whole->from + start;
    const size_t done = whole->passes_caches ? stream(to, from, bytes) : 0;
    memcpy(to + done, from + done, bytes - done);
}

static void share_out(int threads, copy whole) {
    if (whole.bytes < LARGE_BYTES) threads = 1;
    threads = (int)bz_min(threads ? threads : bz_default_threads(), MOST_THREADS);
    bz_parallel_for(threads, bz_ceil_div(whole.bytes, SHARE_BYTES), copy_share, &whole);
}

void bz_copy_in_parallel(int threads, void *to, const void *from, size_t bytes) {
    share_out(threads, (copy){to, from, (int64_t)bytes, false});
}

void bz_copy_past_caches(int threads, void *to, const void *from, size_t bytes) {
    share_out(threads, (copy){to, from, (int64_t)bytes, true});
}
