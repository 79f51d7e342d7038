#include "base/option_names.h"
#include "support/test.h"

static void expect(const char *message, const char *in_command, const char *in_python) {
    assert_string_equal(bz_respell_options(message, BZ_FOR_COMMAND).message, in_command);
    assert_string_equal(bz_respell_options(message, BZ_FOR_PYTHON).message, in_python);
}

TEST(each_interface_gets_its_own_spelling) {
    expect("try `precision=fp32` or `no_check`", "try --precision fp32 or --no-check",
           "try precision=\"fp32\" or check=False");
    expect("`opset=19`", "--opset 19", "opset=19");
    expect("`inputs=k`", "--input k=FILE.npy", "engine(k=array)");
    expect("`inputs`", "--input NAME=FILE.npy", "engine(NAME=array)");
    expect("`shapes=x:1x?`", "--shapes x:1x?", "shapes={name: sizes}");
}

TEST(other_text_in_backticks_stays) {
    const char *const texts[] = {"run `brazen inspect --layers`", "a`strip", "``", "`strips`", ""};
    for (int i = 0; i < BZ_COUNT(texts); i++) expect(texts[i], texts[i], texts[i]);
    expect("'a`b' needs `strip`", "'a`b' needs --strip", "'a`b' needs strip=True");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_interface_gets_its_own_spelling),
        cmocka_unit_test(other_text_in_backticks_stays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
