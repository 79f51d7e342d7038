// Helpers and locks, when threads cannot start and when the process forks.
#include "base/lock.h"
#include "base/threads.h"
#include "support/test.h"
#include "support/test_fork.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

enum { THREADS = 4 };

static atomic_int threads_left = -1; // that may still start; negative for any number

// NOLINTBEGIN(bugprone-reserved-identifier): the linker sends the library's calls here
typedef int thread_starter(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
thread_starter __real_pthread_create, __wrap_pthread_create;
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*start)(void *), void *argument) {
    if (threads_left == 0) return EAGAIN;
    if (threads_left > 0) threads_left--;
    return __real_pthread_create(thread, attributes, start, argument);
}
// NOLINTEND(bugprone-reserved-identifier)

static void count_visit(void *visits, int64_t index) { ((int *)visits)[index]++; }

static bool visits_each_index_once(int threads, int count) {
    int *visits = calloc((size_t)count + 1, sizeof *visits);
    REQUIRE(visits);
    bz_parallel_for(threads, count, count_visit, visits);
    bool holds = true;
    for (int i = 0; i <= count; i++) holds &= visits[i] == (i < count);
    free(visits);
    return holds;
}

typedef struct {
    int expected;
    atomic_int members; // one bit for each that has come
} meeting;

static void wait_for_all(void *job, int member) {
    meeting *m = job;
    m->members |= 1 << member;
    while (m->members != (1 << m->expected) - 1) sched_yield();
}

static bool team_has(int members) {
    meeting m = {members};
    bz_work_as_team(THREADS, wait_for_all, &m);
    return m.members == (1 << members) - 1;
}

TEST(a_loop_visits_each_index_once) {
    static const int counts[] = {0, 1, 2, 3, 255, 1000, 100003};
    for (int threads = 0; threads <= THREADS; threads++)
        for (int i = 0; i < BZ_COUNT(counts); i++)
            assert_true(visits_each_index_once(threads, counts[i]));
    for (int turn = 0; turn < 2000; turn++) assert_true(visits_each_index_once(THREADS, turn % 9));
}

static void run_inner_loop(void *failures, int64_t index) {
    *(atomic_int *)failures += !visits_each_index_once(THREADS, (int)index);
}

TEST(a_loop_may_hold_another) {
    atomic_int failures = 0;
    bz_parallel_for(THREADS, 50, run_inner_loop, &failures);
    assert_int_equal(failures, 0);
}

static void *work_short_of_threads(void *holds) {
    bool all = true;
    for (int members = 1; members <= THREADS; members++) {
        threads_left = members > 1;
        all &= team_has(members) && visits_each_index_once(THREADS, 1000);
    }
    threads_left = -1;
    *(bool *)holds = all;
    return NULL;
}

// On a new thread, which has no helpers yet. The leak checker sees that they end with it.
TEST(threads_that_cannot_start_are_done_without_and_tried_again) {
    pthread_t thread;
    bool holds = false;
    REQUIRE(pthread_create(&thread, NULL, work_short_of_threads, &holds) == 0);
    pthread_join(thread, NULL);
    assert_true(holds);
}

static bz_lock work_lock, edit_lock;
static volatile int pair[2]; // equal, except under `edit_lock`
static atomic_bool is_working, should_stop;

static void edit_pair(void *unused, int64_t index) {
    (void)unused, (void)index;
    bz_lock_briefly(&edit_lock);
    pair[0]++;
    sched_yield();
    pair[1]++;
    bz_unlock(&edit_lock);
}

TEST(a_lock_admits_one_thread) {
    bz_parallel_for(THREADS, 500, edit_pair, NULL);
    assert_true(pair[0] == 500 && pair[1] == 500);
}

static void *work_until_stopped(void *unused) {
    bz_lock_for_work(&work_lock);
    is_working = true;
    while (!should_stop) edit_pair(NULL, 0);
    bz_unlock(&work_lock);
    return unused;
}

static bool use_all_in_child(void *unused) {
    (void)unused;
    bz_lock_for_work(&work_lock);
    bz_lock_briefly(&edit_lock);
    const bool is_whole = pair[0] == pair[1];
    bz_unlock(&edit_lock);
    return is_whole && team_has(THREADS);
}

TEST(a_forked_child_has_free_locks_whole_data_and_new_helpers) {
    REQUIRE(team_has(THREADS));
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, work_until_stopped, NULL) == 0);
    while (!is_working) sched_yield();
    for (int turn = 0; turn < 5; turn++) assert_int_equal(test_in_child(use_all_in_child, NULL), 0);
    should_stop = true;
    pthread_join(thread, NULL);
    assert_true(team_has(THREADS));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_loop_visits_each_index_once),
        cmocka_unit_test(a_loop_may_hold_another),
        cmocka_unit_test(threads_that_cannot_start_are_done_without_and_tried_again),
        cmocka_unit_test(a_lock_admits_one_thread),
        cmocka_unit_test(a_forked_child_has_free_locks_whole_data_and_new_helpers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
