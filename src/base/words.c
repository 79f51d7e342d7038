#include "base/words.h"

#include <string.h>

#define SEPARATORS ", "

int bz_word_index(const char *words, const char *word) {
    for (int position = 0; *words; position++) {
        const size_t length = strcspn(words, SEPARATORS);
        if (strlen(word) == length && memcmp(words, word, length) == 0) return position;
        words += length + strspn(words + length, SEPARATORS);
    }
    return -1;
}

bool bz_has_word(const char *words, const char *word) { return bz_word_index(words, word) >= 0; }

const char *bz_word_at(const char *words, int index, size_t *length) {
    for (*length = strcspn(words, SEPARATORS); index > 0; index--) {
        words += *length + strspn(words + *length, SEPARATORS);
        *length = strcspn(words, SEPARATORS);
    }
    return words;
}
