#include "harness.h"

#include "graph/specialize.h"
#include "passes/pass.h"

#include <ftw.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char folder[] = "/dev/shm/brazen-fuzz-XXXXXX";
static long accepted;
static void *copies; // a tree of the files that were read onto the heap

static int compare_addresses(const void *a, const void *b) {
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

__attribute__((constructor)) static void begin(void) {
    if (!mkdtemp(folder)) abort();
    setenv("OMP_NUM_THREADS", "1", true);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

__attribute__((destructor)) static void end(void) {
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    printf("%ld accepted\n", accepted);
}

void fuzz_count_accepted(void) { accepted++; }

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer and the linker choose these names
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

// A large allocation fails at once, as it would under a memory cap.
BRAZEN_API const char *__asan_default_options(void) {
    return "allocator_may_return_null=1:max_allocation_size_mb=32:quarantine_size_mb=32";
}

brazen_status __real_bz_map_file(const char *path, bz_bytes *out, brazen_error *err);
void __real_bz_unmap_file(bz_bytes *file);

// Files are read onto the heap, where the sanitizer sees a read past their end.
brazen_status __wrap_bz_map_file(const char *path, bz_bytes *out, brazen_error *err) {
    bz_bytes file;
    *out = (bz_bytes){0};
    if (strncmp(path, folder, strlen(folder)) != 0 || strstr(path, "/../"))
        return bz_fail(err, BRAZEN_BAD_FILE, "the fuzzer did not write that file");
    BZ_TRY(__real_bz_map_file(path, &file, err));
    void *copy = file.size ? malloc(file.size) : "";
    if (copy && file.size && !tsearch(copy, &copies, compare_addresses)) abort();
    if (copy) *out = (bz_bytes){memcpy(copy, file.data, file.size), file.size};
    __real_bz_unmap_file(&file);
    return copy ? BRAZEN_OK : bz_out_of_memory(err);
}

void __wrap_bz_unmap_file(bz_bytes *file) {
    if (tdelete(file->data, &copies, compare_addresses)) free((void *)file->data);
    else __real_bz_unmap_file(file);
    *file = (bz_bytes){0};
}

// The linker does not wrap the call that the real one makes within its own file.
brazen_status __wrap_bz_finish_reading(bz_bytes *file, brazen_status status, brazen_error *err) {
    (void)err;
    __wrap_bz_unmap_file(file);
    return status;
}

int __wrap_fsync(int descriptor) {
    (void)descriptor;
    return 0;
}
// NOLINTEND(bugprone-reserved-identifier)

const char *fuzz_write(const char *name, bz_bytes content) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    if (bz_write_file(path, content.data, content.size, NULL) != BRAZEN_OK) abort();
    return path;
}

bz_bytes fuzz_next_part(bz_bytes *rest) {
    static const char mark[] = "\n--part--\n";
    const uint8_t *found = memmem(rest->data, rest->size, mark, sizeof mark - 1);
    const bz_bytes part = {rest->data, found ? (size_t)(found - rest->data) : rest->size};
    const size_t used = found ? part.size + sizeof mark - 1 : part.size;
    *rest = (bz_bytes){rest->data + used, rest->size - used};
    return part;
}

void fuzz_touch(const void *data, size_t size) {
    for (size_t i = 0; i < size; i++) (void)((const volatile uint8_t *)data)[i];
}

static void check_text(const brazen_graph *graph) {
    enum { MOST_BYTES = 1 << 16 };
    size_t bytes = 0, size = 0;
    for (int i = 0; i < graph->values.count; i++)
        if (graph->values.items[i]->tensor.data)
            bytes += brazen_tensor_bytes(&graph->values.items[i]->tensor);
    char *text = NULL;
    FILE *stream = bytes < MOST_BYTES ? open_memstream(&text, &size) : NULL;
    if (!stream) return;
    brazen_error error;
    brazen_graph *copy = NULL;
    const brazen_status printed = bz_source_print(graph, stream, NULL, NULL, &error);
    fclose(stream);
    const brazen_status status =
        printed == BRAZEN_OK ? bz_source_parse(text, size, NULL, 0, &copy, &error) : BRAZEN_OK;
    if (status != BRAZEN_OK && status != BRAZEN_OUT_OF_MEMORY) {
        fprintf(stderr, "%s\ndoes not read back: %s\n", text, error.message);
        abort();
    }
    brazen_graph_destroy(copy);
    free(text);
}

void fuzz_use_graph(const brazen_graph *graph) {
    fuzz_count_accepted();
    check_text(graph);
    brazen_error error;
    bz_graph *core;
    if (bz_specialize(graph, &(bz_specialization){0}, &core, &error) != BRAZEN_OK) return;
    bz_optimize(core, &(bz_pass_options){.precision = BRAZEN_F16, .target = &bz_common_gpu_target},
                &error);
    bz_graph_destroy(core);
}
