// The cache of timings is a text file, oldest line first. After its heading, each line is a class:
//     key <tab> the chosen candidate <tab> for people: the node, and each candidate's time alone
// A class that had several contenders has a second line, with the key of its family.
#include "compile/cuda/fusion.h"
#include "compile/cuda/selection.h"

#include <math.h>
#include <string.h>

#define HEADING "brazen-timings 1\n"
enum { HEADING_BYTES = sizeof HEADING - 1, KEY_BYTES = 32, MOST_BYTES = 4 << 20 };

static bool find_path(const bz_selection *selection, char path[PATH_MAX]) {
    const char *given = selection->options->timing_cache;
    if (given) return snprintf(path, PATH_MAX, "%s", given) < PATH_MAX;
    return bz_cache_path("timings", "gpu.txt", path, NULL) == BRAZEN_OK;
}

static bool has_heading(bz_bytes file) {
    return file.size >= HEADING_BYTES && memcmp(file.data, HEADING, HEADING_BYTES) == 0;
}

// Takes the next whole line, with its line feed, off the front of `rest`.
static bool take_line(bz_bytes *rest, bz_bytes *line) {
    const uint8_t *end = rest->size ? memchr(rest->data, '\n', rest->size) : NULL;
    if (!end) return false;
    *line = (bz_bytes){rest->data, (size_t)(end - rest->data) + 1};
    *rest = (bz_bytes){end + 1, rest->size - line->size};
    return true;
}

// In the place of a candidate's name, for a fusion that lost to its parts.
#define APART "apart"

static bool has_key(bz_bytes line, const bz_hash_text *key) {
    return line.size > KEY_BYTES && memcmp(line.data, key->text, KEY_BYTES) == 0 &&
           line.data[KEY_BYTES] == '\t';
}

// Of a line that has a key.
static bool names(bz_bytes line, const char *name) {
    const size_t start = KEY_BYTES + 1, end = start + strlen(name);
    return line.size > end && memcmp(line.data + start, name, end - start) == 0 &&
           line.data[end] == '\t';
}

static void settle(bz_kernel_class *class, int choice, bool is_used) {
    class->choice = choice;
    class->is_used = is_used;
    class->is_settled = true;
    class->is_open = false;
}

static void recall(bz_bytes line, bz_kernel_class *class) {
    const bool is_own = has_key(line, &class->key);
    if (!is_own && !has_key(line, &class->family)) return;
    if (is_own && class->is_open && names(line, APART)) settle(class, class->choice, false);
    for (int i = 0; i < class->candidates.list.count; i++) {
        const bz_candidate *candidate = &class->candidates.list.items[i];
        if (!names(line, candidate->name)) continue;
        if (is_own) settle(class, i, true);
        else class->inherited = candidate;
    }
}

void bz_recall_choices(bz_selection *selection) {
    char path[PATH_MAX];
    bz_bytes file = {0}, line;
    if (!find_path(selection, path) || bz_map_file(path, &file, NULL) != BRAZEN_OK) return;
    for (bz_bytes rest = file; has_heading(file) && take_line(&rest, &line);)
        for (int i = 0; i < selection->classes.count; i++)
            recall(line, selection->classes.items[i]);
    bz_unmap_file(&file);
}

static void write_class(FILE *stream, const bz_kernel_class *class) {
    const bz_node *node = class->node;
    fprintf(stream, "%s\t%s\t%d x %s %s", class->key.text,
            node->op == &bz_op_fusion && !class->is_used ? APART : bz_chosen(class)->name,
            class->members, node->op->name, bz_shape_text(node->shape).text);
    for (int i = 0; i < node->main_count && i < 2; i++)
        fprintf(stream, " %s %s", i ? "and" : "of", bz_shape_text(node->in[i].shape).text);
    int contenders = 0;
    for (int i = 0; i < class->candidates.list.count; i++) {
        if (!isfinite(class->microseconds[i])) continue;
        fprintf(stream, "; %s: %.2f us", class->candidates.list.items[i].name,
                class->microseconds[i]);
        contenders++;
    }
    fputc('\n', stream);
    if (contenders > 1)
        fprintf(stream, "%s\t%s\tits family\n", class->family.text, bz_chosen(class)->name);
}

static brazen_status rewrite(const bz_selection *selection, const char *path, bz_bytes old,
                             brazen_error *err) {
    if (selection->options->timing_cache && old.size > 0 && !has_heading(old))
        return bz_fail(err, BRAZEN_BAD_FILE, "%s is not Brazen's, so it was left alone", path);
    bz_new_file file;
    BZ_TRY(bz_create_file(path, &file, err));
    fputs(HEADING, file.stream);
    bz_bytes rest = old, line;
    if (has_heading(old) && take_line(&rest, &line))
        while (take_line(&rest, &line))
            if (rest.size < MOST_BYTES) fwrite(line.data, 1, line.size, file.stream);
    for (int i = 0; i < selection->classes.count; i++)
        if (selection->classes.items[i]->microseconds)
            write_class(file.stream, selection->classes.items[i]);
    return bz_commit_file(&file, err);
}

void bz_remember_choices(const bz_selection *selection) {
    char path[PATH_MAX];
    bz_bytes old = {0};
    brazen_error error;
    if (!find_path(selection, path)) return;
    if (bz_map_file(path, &old, NULL) != BRAZEN_OK) old = (bz_bytes){0};
    if (rewrite(selection, path, old, &error) != BRAZEN_OK)
        bz_note(selection->options->reporter, "the timings were not cached: %s", error.message);
    bz_unmap_file(&old);
}

brazen_status bz_await_timing_turn(const bz_selection *selection, int *lock, brazen_error *err) {
    const uint8_t *uuid = selection->gpu->uuid;
    char name[64], path[PATH_MAX];
    snprintf(name, sizeof name, "%02x%02x%02x%02x.lock", uuid[0], uuid[1], uuid[2], uuid[3]);
    *lock = -1;
    if (bz_cache_path("timings", name, path, NULL) != BRAZEN_OK) return BRAZEN_OK;
    return bz_lock_file(path, "waiting for another build to time its kernels",
                        selection->options->reporter, lock, err);
}
