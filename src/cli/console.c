#include "cli/cli.h"

#include "base/json.h"
#include "base/option_names.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define QUIET_SECONDS 1.0 // work that ends sooner shows no progress
#define LOG_SECONDS 15.0  // between lines about one stage, where they cannot be redrawn
#define TICK_NANOSECONDS 100000000

static struct {
    pthread_mutex_t lock;
    pthread_t ticker;
    bool is_ticking, is_quiet, is_terminal, line_is_drawn;
    char stage[120]; // empty between stages
    int64_t done, total;
    double busy_since, stage_since, next_log;
} console = {PTHREAD_MUTEX_INITIALIZER};

static volatile sig_atomic_t was_interrupted;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void clear_line(void) {
    if (console.line_is_drawn) fputs("\r\033[K", stderr);
    console.line_is_drawn = false;
}

static void draw(void) {
    const double time = now();
    if (!*console.stage ||
        time < (console.is_terminal ? console.busy_since + QUIET_SECONDS : console.next_log))
        return;
    clear_line();
    fputs("brazen: ", stderr);
    bz_print_text(stderr, console.stage);
    if (console.total > 0)
        fprintf(stderr, ", %.0f%%", 100 * (double)console.done / (double)console.total);
    else if (console.done > 0) fprintf(stderr, ", %lld", (long long)console.done);
    fprintf(stderr, " (%.0f s)%s", time - console.stage_since, console.is_terminal ? "" : "\n");
    fflush(stderr);
    console.line_is_drawn = console.is_terminal;
    console.next_log = time + LOG_SECONDS;
}

static void *tick(void *unused) {
    for (;;) {
        nanosleep(&(struct timespec){0, TICK_NANOSECONDS}, NULL);
        pthread_mutex_lock(&console.lock);
        const bool goes_on = console.is_ticking;
        if (goes_on) draw();
        pthread_mutex_unlock(&console.lock);
        if (!goes_on) return unused;
    }
}

static bool report_progress(void *user, const char *stage, int64_t done, int64_t total) {
    (void)user;
    pthread_mutex_lock(&console.lock);
    if (strncmp(console.stage, stage, sizeof console.stage - 1) != 0) {
        console.stage_since = now();
        if (!*console.stage) console.busy_since = console.stage_since;
        console.next_log = console.stage_since + QUIET_SECONDS;
        snprintf(console.stage, sizeof console.stage, "%s", stage);
    }
    console.done = done;
    console.total = total;
    pthread_mutex_unlock(&console.lock);
    return !was_interrupted;
}

// Line breaks stay, as messages may hold lists.
static void print_message(const char *prefix, const char *text) {
    const brazen_error respelt = bz_respell_options(text, BZ_FOR_COMMAND);
    pthread_mutex_lock(&console.lock);
    clear_line();
    fputs(prefix, stderr);
    for (const unsigned char *c = (const unsigned char *)respelt.message; *c; c++)
        fprintf(stderr, (*c < ' ' && *c != '\n') || *c == 0x7F ? "\\x%02x" : "%c", *c);
    fputc('\n', stderr);
    fflush(stderr);
    pthread_mutex_unlock(&console.lock);
}

static void report_note(void *user, const char *text) {
    (void)user;
    if (!console.is_quiet || strncmp(text, "warning:", 8) == 0) print_message("brazen: ", text);
}

static void interrupt(int signal_number) { was_interrupted = signal_number; }

brazen_reporter bz_start_console(bool quiet) {
    console.is_quiet = quiet;
    console.is_terminal = isatty(STDERR_FILENO);
    setvbuf(stderr, NULL, _IOLBF, 0);
    // The first signal lets the work remove its half-written files; a second one ends it at once.
    const struct sigaction action = {.sa_handler = interrupt,
                                     .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    pthread_mutex_lock(&console.lock);
    console.is_ticking = !quiet && pthread_create(&console.ticker, NULL, tick, NULL) == 0;
    if (console.is_ticking) pthread_detach(console.ticker);
    pthread_mutex_unlock(&console.lock);
    return (brazen_reporter){report_progress, report_note};
}

brazen_status bz_check_interrupt(brazen_error *err) {
    return was_interrupted ? bz_fail(err, BRAZEN_CANCELLED, "cancelled") : BRAZEN_OK;
}

void bz_stop_console(void) {
    bz_end_progress();
    pthread_mutex_lock(&console.lock);
    console.is_ticking = false;
    pthread_mutex_unlock(&console.lock);
}

void bz_end_progress(void) {
    pthread_mutex_lock(&console.lock);
    clear_line();
    fflush(stderr);
    *console.stage = 0;
    pthread_mutex_unlock(&console.lock);
}

void bz_print_error(const char *message) { print_message("brazen: error: ", message); }

int bz_exit_status(brazen_status status) {
    switch (status) {
    case BRAZEN_OK: return 0;
    case BRAZEN_OUT_OF_MEMORY:
    case BRAZEN_SYSTEM_ERROR: return 3;
    case BRAZEN_CANCELLED: return 128 + was_interrupted;
    default: return 2;
    }
}

int bz_print_text(FILE *stream, const char *text) {
    int columns = 0;
    for (const unsigned char *c = (const unsigned char *)(text ? text : ""); *c; c++) {
        const bool is_control = *c < ' ' || *c == 0x7F;
        fprintf(stream, is_control ? "\\x%02x" : "%c", *c);
        columns += is_control ? 4 : (*c & 0xC0) != 0x80;
    }
    return columns;
}

void bz_print_column(const char *text, int width) {
    const int used = bz_print_text(stdout, text);
    printf("%*s", used < width ? width - used : 1, "");
}

brazen_status bz_print_json(json_t *json, brazen_error *err) {
    char *text = bz_json_dump(json, JSON_REAL_PRECISION(9));
    json_decref(json);
    if (!text) return bz_out_of_memory(err);
    bz_end_progress();
    puts(text);
    fflush(stdout);
    free(text);
    return BRAZEN_OK;
}
