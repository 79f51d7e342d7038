#include "cli/trtexec/log.h"

#include <stdlib.h>
#include <time.h>

void bz_start_log_line(char severity) {
    char stamp[32];
    struct tm local;
    strftime(stamp, sizeof stamp, "%m/%d/%Y-%H:%M:%S", localtime_r(&(time_t){time(NULL)}, &local));
    bz_end_progress();
    printf("[%s] [%c] ", stamp, severity);
}

void bz_log(char severity, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) return;
    bz_start_log_line(severity);
    bz_print_text(stdout, text);
    putchar('\n');
    fflush(stdout);
    free(text);
}

void bz_log_state(const char *state, bz_words arguments) {
    bz_end_progress();
    printf("&&&& %s Brazen.trtexec [Brazen v%s] # brazen trtexec", state, brazen_version());
    for (int i = 0; i < arguments.count; i++) {
        putchar(' ');
        bz_print_text(stdout, arguments.items[i]);
    }
    putchar('\n');
    fflush(stdout);
}
