// Lists of words in one string, with spaces or ", " between them. The second form suits a list that
// messages show.
#pragma once

#include <stdbool.h>

int bz_word_index(const char *words, const char *word); // -1 when it is not there
bool bz_has_word(const char *words, const char *word);
