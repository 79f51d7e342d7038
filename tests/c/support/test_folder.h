// A cmocka group's set-up and tear-down: an empty working folder, which is also the cache.
#pragma once

int test_enter_folder(void **state);
int test_remove_folder(void **state);
