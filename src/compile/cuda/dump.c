#include "compile/cuda/dump.h"

#include "passes/dump.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

// The number before `unit` in ptxas's report, as in "Used 168 registers"; -1 if it is not there.
static long figure_in(const char *log, const char *unit) {
    const char *at = strstr(log, unit);
    if (!at) return -1;
    while (at > log && isdigit((unsigned char)at[-1])) at--;
    return strtol(at, NULL, 10);
}

static brazen_status dump_source(const bz_pass_options *passes, int step, const bz_cuda_unit *unit,
                                 brazen_error *err) {
    char name[32];
    snprintf(name, sizeof name, "step-%03d.cu", step);
    bz_new_file file;
    BZ_TRY(bz_create_dump(passes, name, &file, err));
    // The log comes last, so that its line numbers hold.
    fprintf(file.stream, "%s\n// %s\n", unit->source, unit->name);
    for (const char *line = unit->log; *line; line += strspn(line, "\n")) {
        const int length = (int)strcspn(line, "\n");
        fprintf(file.stream, "// %.*s\n", length, line);
        line += length;
    }
    return bz_commit_file(&file, err);
}

static void list_steps(const bz_selection *selection, const bz_schedule *schedule,
                       const bz_cuda_unit *units, const int *unit_of, FILE *stream) {
    fputs("step  source       registers  spilled  shared  threads   blocks  kernel\n", stream);
    for (int step = 0; step < schedule->count; step++) {
        const bz_slot *slot = &schedule->slots[step];
        const bz_candidate *c = bz_chosen(selection->class_of[slot->step]);
        int first = 0;
        while (unit_of[first] != unit_of[step]) first++;
        const char *log = units[unit_of[step]].log;
        const long shared = c->shared_bytes + bz_max(figure_in(log, " bytes smem"), 0);
        fprintf(stream, "%4d  step-%03d.cu  %9ld  %7ld  %6ld  %7u  %7u  %s%s\n", step, first,
                figure_in(log, " registers"), figure_in(log, " bytes spill stores"), shared,
                c->threads, c->grid[0] * c->grid[1] * c->grid[2], c->name,
                slot->pace & BZ_RUNS_BESIDE ? ", beside the last" : "");
    }
}

brazen_status bz_dump_kernels(const bz_selection *selection, const bz_schedule *schedule,
                              const bz_cuda_unit *units, const int *unit_of, brazen_error *err) {
    const bz_pass_options *passes = selection->options->passes;
    for (int step = 0, next_unit = 0; step < schedule->count; step++)
        if (unit_of[step] == next_unit) BZ_TRY(dump_source(passes, step, &units[next_unit++], err));
    bz_new_file file;
    BZ_TRY(bz_create_dump(passes, "steps.txt", &file, err));
    list_steps(selection, schedule, units, unit_of, file.stream);
    return bz_commit_file(&file, err);
}
