// A mutex that a forked child can use, whatever the parent's other threads were doing.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

// A zeroed one is free, and none needs destroying.
typedef struct {
    atomic_int holder, waiting;
    bool delays_forks;
} bz_lock;

// For a short edit of shared data. A fork waits for it, so call no user code meanwhile.
void bz_lock_briefly(bz_lock *lock);
// For long work that only one thread should do. A fork does not wait, and the child finds the lock
// free. So publish the work's result in one store, or under another lock.
void bz_lock_for_work(bz_lock *lock);
void bz_unlock(bz_lock *lock);

// 1 in the process that loaded the library, and one more in each forked child than in its parent.
int bz_fork_generation(void);
