#include "base/threads.h"

#include "base/clock.h"
#include "base/futex.h"
#include "base/lock.h"
#include "base/number.h"
#include "base/processors.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <strings.h>

// A helper stays awake for this long after its work, since waking takes tens of microseconds.
#define AWAKE_SECONDS 3e-3

enum { IDLE, ASLEEP, CALLED, WORKING, AWAITED, DISMISSED }; // AWAITED: working, the leader asleep

typedef struct helper {
    _Alignas(64) atomic_int state;
    void (*work)(void *job, int member);
    void *job;
    int member, generation;
    double awake_seconds;
    pthread_t thread;
    struct helper *next;
} helper;

// A thread's first helper, and whether it is in a team. They are not _Thread_local: glibc allocates
// those of a loaded library at their first use, and ends the process if it cannot.
static pthread_key_t own_helpers, in_team;
static bool has_keys;

// Waits are mostly a few microseconds. A longer one gives way to any thread that needs the core.
void bz_wait_a_little(int *spins) {
    if (*spins < 20000) ++*spins;
    else sched_yield();
}

// Returns once the helper's state is not `awake`. The sleeper sets `asleep` to ask to be woken.
static void wait_while(helper *h, int awake, int asleep) {
    const double deadline = bz_seconds() + h->awake_seconds;
    for (int spins = 0; h->state == awake; bz_wait_a_little(&spins)) {
        int expected = awake;
        if (spins % 1000 == 0 && bz_seconds() >= deadline)
            atomic_compare_exchange_strong(&h->state, &expected, asleep);
    }
    while (h->state == asleep) bz_sleep_while(&h->state, asleep);
}

static void set_state(helper *h, int state) {
    const int before = atomic_exchange(&h->state, state);
    if (before == ASLEEP || before == AWAITED) bz_wake_all(&h->state);
}

static void *help(void *argument) {
    helper *self = argument;
    // Without that mark, it leaves all work to the others.
    const bool can_work = pthread_setspecific(in_team, self) == 0;
    for (;;) {
        wait_while(self, IDLE, ASLEEP);
        int state = CALLED;
        if (atomic_compare_exchange_strong(&self->state, &state, WORKING)) {
            if (can_work) self->work(self->job, self->member);
            set_state(self, IDLE);
        } else if (state == DISMISSED) {
            return NULL;
        }
    }
}

// In a forked child the parent's helpers are only records.
static void end_helpers(void *first) {
    for (helper *h = first, *next; h; h = next) {
        next = h->next;
        if (h->generation == bz_fork_generation()) {
            set_state(h, DISMISSED);
            pthread_join(h->thread, NULL);
        }
        free(h);
    }
}

__attribute__((constructor)) static void make_keys(void) {
    has_keys = pthread_key_create(&own_helpers, end_helpers) == 0 &&
               pthread_key_create(&in_team, NULL) == 0;
}

static double awake_seconds(void) {
    const char *policy = getenv("OMP_WAIT_POLICY");
    if (policy && strcasecmp(policy, "passive") == 0) return 0;
    return policy && strcasecmp(policy, "active") == 0 ? INFINITY : AWAKE_SECONDS;
}

// The host's signals go to the host's threads. A fault goes to the thread that caused it.
static bool start_without_signals(helper *h) {
    static const int faults[] = {SIGBUS, SIGSEGV, SIGFPE, SIGILL, SIGPROF};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    const bool started = pthread_create(&h->thread, NULL, help, h) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

static helper *new_helper(int member) {
    helper *h = aligned_alloc(_Alignof(helper), sizeof *h);
    if (!h) return NULL;
    *h = (helper){
        .member = member, .generation = bz_fork_generation(), .awake_seconds = awake_seconds()};
    if (start_without_signals(h)) return h;
    free(h);
    return NULL;
}

void bz_work_as_team(int threads, void (*work)(void *job, int member), void *job) {
    if (threads == 1 || !has_keys || pthread_getspecific(in_team) ||
        pthread_setspecific(in_team, &in_team) != 0) {
        work(job, 0);
        return;
    }
    if (threads == 0) threads = bz_default_threads();
    helper *helpers = pthread_getspecific(own_helpers);
    if (helpers && helpers->generation != bz_fork_generation())
        end_helpers(helpers), helpers = NULL;
    int members = 1;
    for (helper **link = &helpers; members < threads; link = &(*link)->next, members++) {
        if (!*link && !(*link = new_helper(members))) break;
        (*link)->work = work;
        (*link)->job = job;
        set_state(*link, CALLED);
    }
    work(job, 0);
    pthread_setspecific(in_team, NULL);
    for (helper *h = helpers; h && h->member < members; h = h->next) {
        int late = CALLED;
        if (!atomic_compare_exchange_strong(&h->state, &late, IDLE))
            wait_while(h, WORKING, AWAITED);
    }
    if (pthread_setspecific(own_helpers, helpers) != 0) end_helpers(helpers);
}

typedef struct {
    void (*task)(void *job, int64_t index);
    void *job;
    int64_t count, chunk;
    _Alignas(64) atomic_int_fast64_t next;
} loop;

static void take_chunks(void *argument, int member) {
    (void)member;
    loop *l = argument;
    for (int64_t first; (first = atomic_fetch_add(&l->next, l->chunk)) < l->count;)
        for (int64_t i = first; i < bz_min(first + l->chunk, l->count); i++) l->task(l->job, i);
}

void bz_parallel_for(int threads, int64_t count, void (*task)(void *job, int64_t index),
                     void *job) {
    enum { CHUNKS_PER_THREAD = 64 }; // enough to even out tasks of different lengths
    if (count <= 0) return;
    threads = (int)bz_min(threads ? threads : bz_default_threads(), count);
    loop l = {task, job, count, .chunk = bz_max(1, count / threads / CHUNKS_PER_THREAD)};
    bz_work_as_team(threads, take_chunks, &l);
}
