// Lists of words in one string, with spaces or ", " between them. The second form suits a list that
// messages show.
#pragma once

#include <stdbool.h>
#include <stddef.h>

int bz_word_index(const char *words, const char *word); // -1 when it is not there
bool bz_has_word(const char *words, const char *word);
// The word at `index`, which is not terminated. It is empty past the last.
const char *bz_word_at(const char *words, int index, size_t *length);
