#pragma once

#include <stdbool.h>

// Runs `check` in a forked child, and returns its wait status: 0 when the check held. A child that
// hangs is ended by SIGALRM.
int test_in_child(bool (*check)(void *user), void *user);
