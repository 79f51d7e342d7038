// Reading a cgroup's quota, from a made-up tree of its files.
#include "base/processors.h"
#include "support/test.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static void put(const char *path, const char *text) {
    FILE *file = fopen(path, "we");
    REQUIRE(file);
    fputs(text, file);
    fclose(file);
}

static int quota_of(const char *membership) {
    put("membership", membership);
    return bz_cpu_quota("membership", ".");
}

TEST(the_tightest_quota_of_a_group_and_its_ancestors_counts) {
    static const char *const entries[][2] = {{"pod", NULL},
                                             {"pod/cpu.max", "250000 100000\n"},
                                             {"pod/free", NULL},
                                             {"pod/free/cpu.max", "max 100000\n"},
                                             {"pod/tight", NULL},
                                             {"pod/tight/cpu.max", "50000 100000\n"},
                                             {"cpu,cpuacct", NULL},
                                             {"cpu,cpuacct/cpu.cfs_quota_us", "400000\n"},
                                             {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
                                             {"membership", ""}};
    char root[] = "/tmp/brazen-cgroup-XXXXXX";
    REQUIRE(mkdtemp(root) && chdir(root) == 0);
    for (int i = 0; i < BZ_COUNT(entries); i++) {
        if (entries[i][1]) put(entries[i][0], entries[i][1]);
        else REQUIRE(mkdir(entries[i][0], 0700) == 0);
    }
    assert_int_equal(quota_of("0::/pod/free\n"), 3);
    assert_int_equal(quota_of("0::/pod/tight\n"), 1);
    assert_int_equal(quota_of("0::/\n"), INT_MAX);
    // Version 1 in a container, which sees its own group as the root.
    assert_int_equal(quota_of("5:memory:/pod\n4:cpu,cpuacct:/docker/1f\n"), 4);
    put("cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(quota_of("4:cpu,cpuacct:/\n"), INT_MAX);
    for (int i = BZ_COUNT(entries) - 1; i >= 0; i--) REQUIRE(remove(entries[i][0]) == 0);
    REQUIRE(remove(root) == 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tightest_quota_of_a_group_and_its_ancestors_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
