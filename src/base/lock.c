#include "base/lock.h"

#include "base/futex.h"

#include <pthread.h>

// A held lock records its holder's generation, so a child takes its parent's locks for free ones.
static int generation = 1;
// Short edits hold this together, and a fork holds it alone.
static pthread_rwlock_t fork_gate = PTHREAD_RWLOCK_INITIALIZER;

static void before_fork(void) { pthread_rwlock_wrlock(&fork_gate); }
static void in_parent(void) { pthread_rwlock_unlock(&fork_gate); }
static void in_child(void) {
    generation++;
    pthread_rwlock_init(&fork_gate, NULL);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}

int bz_fork_generation(void) { return generation; }

static void acquire(bz_lock *lock, bool delays_forks) {
    if (delays_forks) pthread_rwlock_rdlock(&fork_gate);
    while (atomic_exchange(&lock->holder, generation) == generation) {
        lock->waiting++;
        bz_sleep_while(&lock->holder, generation);
        lock->waiting--;
    }
    lock->delays_forks = delays_forks;
}

void bz_lock_briefly(bz_lock *lock) { acquire(lock, true); }
void bz_lock_for_work(bz_lock *lock) { acquire(lock, false); }

void bz_unlock(bz_lock *lock) {
    const bool delays_forks = lock->delays_forks;
    lock->holder = 0;
    if (lock->waiting) bz_wake_all(&lock->holder);
    if (delays_forks) pthread_rwlock_unlock(&fork_gate);
}
