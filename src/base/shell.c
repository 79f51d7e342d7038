#include "base/shell.h"

#include <string.h>

void bz_print_shell_word(FILE *stream, const char *word) {
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@";
    const char *quote = *word && !word[strspn(word, plain)] ? "" : "'";
    fputs(quote, stream);
    for (; *word; word++) {
        if (*word == '\'') fputs("'\\''", stream);
        else fputc(*word, stream);
    }
    fputs(quote, stream);
}
