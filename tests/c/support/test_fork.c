#include "support/test_fork.h"

#include "support/test.h"

#include <sys/wait.h>
#include <unistd.h>

int test_in_child(bool (*check)(void *user), void *user) {
    const pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
        alarm(300);
        _exit(!check(user));
    }
    int status;
    REQUIRE(waitpid(child, &status, 0) == child);
    return status;
}
