#include "compile/cuda/nvrtc.h"

#include "base/arena.h"
#include "base/lock.h"
#include "base/processors.h"
#include "base/threads.h"
#include "runtime/cuda/driver.h"

#include <dlfcn.h>
#include <glob.h>
#include <libgen.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

// ---- Finding the library ----

// clang-format off
#define NVRTC_FUNCTIONS(F)                                                                         \
    F(nvrtcVersion, (int *, int *))                                                                \
    F(nvrtcGetNumSupportedArchs, (int *))                                                          \
    F(nvrtcGetSupportedArchs, (int *))                                                             \
    F(nvrtcCreateProgram, (void **, const char *, const char *, int, const char **, const char **)) \
    F(nvrtcDestroyProgram, (void **))                                                              \
    F(nvrtcCompileProgram, (void *, int, const char *const *))                                     \
    F(nvrtcGetProgramLogSize, (void *, size_t *))                                                  \
    F(nvrtcGetProgramLog, (void *, char *))                                                        \
    F(nvrtcGetCUBINSize, (void *, size_t *))                                                       \
    F(nvrtcGetCUBIN, (void *, char *))                                                             \
    F(nvrtcGetPTXSize, (void *, size_t *))                                                         \
    F(nvrtcGetPTX, (void *, char *))
// clang-format on

typedef struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses): this declares a member
#define DECLARE(name, parameters) int(*name) parameters;
    NVRTC_FUNCTIONS(DECLARE)
#undef DECLARE
    int version; // as bz_target has it; 0 when the library is missing
} compiler;

static compiler nvrtc_12, nvrtc_13;

// NVRTC opens its built-ins by name, which outside the loader's path works once they are loaded.
static void *open_matching(const char *root, const char *folders, int major) {
    char pattern[PATH_MAX];
    glob_t found, builtins;
    snprintf(pattern, sizeof pattern, "%s/%s/libnvrtc.so.%d", root ? root : "", folders, major);
    if (!root || glob(pattern, GLOB_BRACE, NULL, &found) != 0) return NULL;
    void *library = dlopen(found.gl_pathv[0], RTLD_NOW);
    snprintf(pattern, sizeof pattern, "%s/libnvrtc-builtins.so.%d.*", dirname(found.gl_pathv[0]),
             major);
    if (library && glob(pattern, 0, NULL, &builtins) == 0) {
        dlopen(builtins.gl_pathv[0], RTLD_NOW);
        globfree(&builtins);
    }
    globfree(&found);
    return library;
}

#define IN_PIP "nvidia/{cu13,cuda_nvrtc}/lib"
#define IN_PYTHON "lib/python3*/{site,dist}-packages/" IN_PIP

// Looks in the Python environments whose programs are on the PATH.
static void *open_beside_path(int major) {
    void *library = NULL;
    for (const char *rest = getenv("PATH"); rest && *rest && !library; rest += *rest == ':') {
        char folder[PATH_MAX];
        const size_t length = strcspn(rest, ":");
        snprintf(folder, sizeof folder, "%.*s/..", (int)length, rest);
        if (folder[0] == '/' && length > 0) library = open_matching(folder, IN_PYTHON, major);
        rest += length;
    }
    return library;
}

// The command is no Python program, yet `pip install nvidia-cuda-nvrtc-cu12` must serve it wherever
// pip puts the library: beside Brazen, in a virtual environment, in conda's or the system's Python
// (both found by the PATH), or in the user's home.
static void *open_version(int major) {
    char name[32], own[PATH_MAX] = "";
    Dl_info info;
    snprintf(name, sizeof name, "libnvrtc.so.%d", major);
    if (dladdr(&nvrtc_12, &info) && info.dli_fname) snprintf(own, sizeof own, "%s", info.dli_fname);
    void *library = open_matching(getenv("CUDA_HOME"), "{lib64,lib}", major);
    if (!library && own[0] == '/')
        library = open_matching(dirname(own), "{..,../..}/" IN_PIP, major);
    if (!library) library = dlopen(name, RTLD_NOW);
    if (!library) library = open_matching(getenv("VIRTUAL_ENV"), IN_PYTHON, major);
    if (!library) library = open_beside_path(major);
    if (!library) library = open_matching(getenv("HOME"), ".local/" IN_PYTHON, major);
    return library ? library : open_matching("/usr/local", "cuda*/lib64", major);
}

static void open_compiler(compiler *nvrtc, int major) {
    void *library = open_version(major);
    if (!library) return;
    bool whole = true;
#define LOAD(name, parameters) whole &= (*(void **)&nvrtc->name = dlsym(library, #name)) != NULL;
    NVRTC_FUNCTIONS(LOAD)
#undef LOAD
    int minor;
    if (whole && nvrtc->nvrtcVersion(&major, &minor) == 0)
        nvrtc->version = 1000 * major + 10 * minor;
}

static void open_12(void) { open_compiler(&nvrtc_12, 12); }
static void open_13(void) { open_compiler(&nvrtc_13, 13); }

static const compiler *compiler_of(int major) {
    static pthread_once_t once_12 = PTHREAD_ONCE_INIT, once_13 = PTHREAD_ONCE_INIT;
    pthread_once(major == 12 ? &once_12 : &once_13, major == 12 ? open_12 : open_13);
    return major == 12 ? &nvrtc_12 : &nvrtc_13;
}

static bool knows_target(const compiler *nvrtc, int sm) {
    int count = 0, known[128];
    if (nvrtc->nvrtcGetNumSupportedArchs(&count) != 0 || count > BZ_COUNT(known) ||
        nvrtc->nvrtcGetSupportedArchs(known) != 0)
        return false;
    while (count > 0 && known[count - 1] != sm) count--;
    return count > 0;
}

// A driver runs only code from its own major version of CUDA or an earlier one. So the GPU at hand
// gets the newest that its driver takes, and an absent one the oldest that knows it.
static brazen_status choose_compiler(const bz_target *target, const compiler **out,
                                     brazen_error *err) {
    const int driver = target->cuda_version / 1000;
    const int majors[] = {driver > 12 ? 13 : 12, driver > 12 ? 12 : 13};
    int newest = 0;
    for (int i = 0; i < (driver == 12 ? 1 : 2); i++) {
        *out = compiler_of(majors[i]);
        if ((*out)->version && knows_target(*out, target->sm)) return BRAZEN_OK;
        if ((*out)->version > newest) newest = (*out)->version;
    }
    if (newest)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "NVRTC %d.%d does not know sm_%d. Use a newer one, or the target sm_80, "
                       "which runs on every later GPU",
                       newest / 1000, newest % 1000 / 10, target->sm);
    return bz_fail(err, BRAZEN_SYSTEM_ERROR,
                   "building for a GPU needs NVIDIA's compiler library NVRTC%s, which was not "
                   "found. Run `pip install nvidia-cuda-nvrtc-cu12`, or set CUDA_HOME to a CUDA "
                   "toolkit",
                   driver == 12 ? " of CUDA 12, as the driver is" : "");
}

// Once in a process, since every plan would repeat it.
static void note_newer_compiler(const compiler *nvrtc, const bz_nvrtc_options *options) {
    static atomic_bool was_noted;
    if (nvrtc == &nvrtc_13 && !nvrtc_12.version && !options->target->cuda_version &&
        options->reporter && options->reporter->note && !atomic_exchange(&was_noted, true))
        bz_note(options->reporter,
                "only CUDA 13's NVRTC was found, whose code needs NVIDIA driver 580 or later; for "
                "older drivers, run `pip install nvidia-cuda-nvrtc-cu12` and build again");
}

typedef struct {
    char text[32];
} option;

static option architecture(const bz_target *target) {
    option arch = {0};
    snprintf(arch.text, sizeof arch.text, "-arch=sm_%d%s", target->sm,
             target->is_exclusive ? "a" : "");
    return arch;
}

#define LANGUAGE "-std=c++17"

int bz_nvrtc_version(const bz_target *target) {
    const compiler *nvrtc;
    return choose_compiler(target, &nvrtc, NULL) == BRAZEN_OK ? nvrtc->version : 0;
}

static bz_hash identity_of(const compiler *nvrtc, const bz_target *target) {
    const option arch = architecture(target);
    const bz_hash hash = bz_hash_more(bz_hash_bytes(LANGUAGE, sizeof LANGUAGE), &arch, sizeof arch);
    const int version[] = {nvrtc->version / 1000, nvrtc->version % 1000 / 10};
    return bz_hash_more(hash, version, sizeof version);
}

brazen_status bz_nvrtc_identity(const bz_target *target, bz_hash *out, brazen_error *err) {
    const compiler *nvrtc;
    BZ_TRY(choose_compiler(target, &nvrtc, err));
    *out = identity_of(nvrtc, target);
    return BRAZEN_OK;
}

// ---- One source ----

static char *read_log(const compiler *nvrtc, void *program) {
    size_t size = 0;
    nvrtc->nvrtcGetProgramLogSize(program, &size);
    char *log = calloc(size + 1, 1);
    if (log) nvrtc->nvrtcGetProgramLog(program, log);
    return log;
}

static brazen_status report_log(const compiler *nvrtc, void *program, const char *name,
                                brazen_error *err) {
    char *log = read_log(nvrtc, program);
    if (!log) return bz_out_of_memory(err);
    bz_write_error(err, "NVRTC could not compile '%s': %s", name, log);
    free(log);
    return BRAZEN_SYSTEM_ERROR;
}

// Comments and indentation are a third of PTX. Returns the size that is left, with the zero byte.
static size_t shorten_ptx(char *ptx) {
    char *to = ptx;
    for (const char *from = ptx; *from; from++) {
        const bool at_start = to == ptx || to[-1] == '\n';
        if (from[0] == '/' && from[1] == '/') from += strcspn(from, "\n") - 1;
        else if (!at_start || !strchr(" \t\n", *from)) *to++ = *from;
    }
    *to = 0;
    return (size_t)(to - ptx) + 1;
}

static brazen_status take_code(const compiler *nvrtc, void *program, const bz_target *target,
                               bz_bytes *out, brazen_error *err) {
    size_t cubin_bytes = 0, ptx_bytes = 0;
    nvrtc->nvrtcGetCUBINSize(program, &cubin_bytes);
    if (!target->is_exclusive) nvrtc->nvrtcGetPTXSize(program, &ptx_bytes);
    char *code = calloc(sizeof(bz_code_header) + cubin_bytes + ptx_bytes, 1);
    if (!code) return bz_out_of_memory(err);
    char *cubin = code + sizeof(bz_code_header), *ptx = cubin + cubin_bytes;
    if (nvrtc->nvrtcGetCUBIN(program, cubin) != 0 ||
        (ptx_bytes && nvrtc->nvrtcGetPTX(program, ptx))) {
        free(code);
        return bz_fail(err, BRAZEN_SYSTEM_ERROR, "NVRTC gave no code");
    }
    if (ptx_bytes) ptx_bytes = shorten_ptx(ptx);
    const bz_code_header header = {(uint32_t)target->sm, (uint32_t)cubin_bytes,
                                   (uint32_t)ptx_bytes};
    memcpy(code, &header, sizeof header);
    *out = (bz_bytes){(uint8_t *)code, sizeof header + cubin_bytes + ptx_bytes};
    return BRAZEN_OK;
}

static brazen_status compile(const compiler *nvrtc, bz_cuda_unit *unit, const bz_target *target,
                             bool keeps_log, brazen_error *err) {
    const option arch = architecture(target);
    const char *verbosity = keeps_log ? "--ptxas-options=-v" : "-w";
    const char *const options[] = {
        arch.text,  LANGUAGE,    "-default-device", verbosity, "--diag-suppress=177",
        "-minimal", "--no-cache"};
    // 177 warns of the many helpers that a kernel does not use.
    // The last two are for 12.9 on. Threads take turns in NVRTC's parser, so the built-ins that
    // it is spared shorten every build. Its cache would keep each kernel a second time.
    const int count = BZ_COUNT(options) - 2 * (nvrtc->version < 12090);
    void *program;
    if (nvrtc->nvrtcCreateProgram(&program, unit->source, "kernel.cu", 0, NULL, NULL) != 0)
        return bz_out_of_memory(err);
    brazen_status status = nvrtc->nvrtcCompileProgram(program, count, options) == 0
                               ? take_code(nvrtc, program, target, &unit->code, err)
                               : report_log(nvrtc, program, unit->name, err);
    if (keeps_log) unit->log = read_log(nvrtc, program);
    if (keeps_log && !unit->log) status = bz_out_of_memory(err);
    nvrtc->nvrtcDestroyProgram(&program);
    return status;
}

// ---- The cache: a file for each kernel, holding its code and then the code's hash ----

static bool copy_code(const uint8_t *data, size_t size, bz_bytes *out) {
    uint8_t *copy = malloc(size);
    if (copy) *out = (bz_bytes){memcpy(copy, data, size), size};
    return copy != NULL;
}

static bool read_entry(const char *path, bz_bytes *out) {
    bz_bytes file = {0};
    if (bz_map_file(path, &file, NULL) != BRAZEN_OK) return false;
    bool found = false;
    if (file.size > sizeof(bz_hash)) {
        const size_t size = file.size - sizeof(bz_hash);
        const bz_hash hash = bz_hash_bytes(file.data, size);
        found =
            memcmp(&hash, file.data + size, sizeof hash) == 0 && copy_code(file.data, size, out);
    }
    bz_unmap_file(&file);
    return found;
}

// A cache that cannot be written costs only time, so failing to is no error.
static void write_entry(const char *path, bz_bytes code) {
    bz_new_file file;
    if (bz_create_file(path, &file, NULL) != BRAZEN_OK) return;
    file.is_disposable = true;
    const bz_hash hash = bz_hash_bytes(code.data, code.size);
    fwrite(code.data, 1, code.size, file.stream);
    fwrite(&hash, 1, sizeof hash, file.stream);
    bz_commit_file(&file, NULL);
}

// ---- Many sources ----

typedef struct {
    bz_cuda_unit *unit;
    const bz_cuda_unit *twin; // an earlier one with the same source
    bz_hash_text key;
} job;

static bool entry_path(const job *work, const bz_nvrtc_options *options, char path[PATH_MAX]) {
    return !options->uncached && !options->keeps_logs &&
           bz_cache_path("kernels", work->key.text, path, NULL) == BRAZEN_OK;
}

// Kernels that run for longer mostly compile for longer. Starting with them ends threads together.
static int slowest_first(const void *a, const void *b) {
    const double first = (*(job *const *)a)->unit->estimate,
                 second = (*(job *const *)b)->unit->estimate;
    return (first < second) - (first > second);
}

typedef struct {
    const compiler *nvrtc;
    job *const *jobs;
    int count;
    const bz_nvrtc_options *options;
    atomic_int next, done;
    _Atomic brazen_status status; // the first failure
    brazen_error *err;
} batch;

// Only the caller's own thread, member 0, reports progress.
static void compile_some(void *argument, int member) {
    batch *b = argument;
    for (int i; b->status == BRAZEN_OK && (i = b->next++) < b->count;) {
        brazen_error error;
        char path[PATH_MAX];
        brazen_status outcome =
            compile(b->nvrtc, b->jobs[i]->unit, b->options->target, b->options->keeps_logs, &error);
        brazen_status fine = BRAZEN_OK;
        if (outcome == BRAZEN_OK && entry_path(b->jobs[i], b->options, path))
            write_entry(path, b->jobs[i]->unit->code);
        b->done++;
        if (outcome == BRAZEN_OK && member == 0)
            outcome =
                bz_progress(b->options->reporter, "compiling kernels", b->done, b->count, &error);
        if (outcome != BRAZEN_OK && atomic_compare_exchange_strong(&b->status, &fine, outcome) &&
            b->err)
            *b->err = error;
    }
}

static brazen_status compile_all(const compiler *nvrtc, job *const *missing, int count,
                                 const bz_nvrtc_options *options, brazen_error *err) {
    if (count == 0) return BRAZEN_OK;
    // NVRTC has locks of its own, which stay taken in a child that was forked while it worked.
    static atomic_int batches, batches_generation;
    if (batches > 0 && batches_generation != bz_fork_generation())
        return bz_fail(
            err, BRAZEN_SYSTEM_ERROR,
            "this process was forked while its parent compiled GPU kernels, so it cannot compile "
            "any: start it afresh (in Python, with the \"spawn\" method)");
    batches_generation = bz_fork_generation();
    batches++;
    batch b = {nvrtc, missing, count, options, .err = err};
    const int threads = options->threads > 0 ? options->threads : bz_default_threads();
    bz_work_as_team(threads < count ? threads : count, compile_some, &b);
    batches--;
    BZ_TRY(b.status);
    return bz_progress(options->reporter, "compiling kernels", count, count, err);
}

// Fills in the unit's code if the cache has it.
static bool is_cached(const job *work, const bz_nvrtc_options *options) {
    char path[PATH_MAX];
    return entry_path(work, options, path) && read_entry(path, &work->unit->code);
}

static job job_for(bz_cuda_unit *unit, bz_hash identity) {
    return (job){unit,
                 .key = bz_hash_hex(bz_hash_more(identity, unit->source, strlen(unit->source)))};
}

static brazen_status compile_in(bz_arena *arena, bz_cuda_unit *units, int count,
                                bz_cuda_unit *later, const bz_nvrtc_options *options,
                                brazen_error *err) {
    const compiler *nvrtc;
    BZ_TRY(choose_compiler(options->target, &nvrtc, err));
    note_newer_compiler(nvrtc, options);
    const bz_hash identity = identity_of(nvrtc, options->target);
    job *jobs = BZ_NEW(arena, job, count + 1), **missing = BZ_NEW(arena, job *, count + 1);
    if (!jobs || !missing) return bz_out_of_memory(err);
    bz_dict seen = {0};
    int missing_count = 0;
    for (int i = 0; i < count; i++) {
        job *work = &jobs[i];
        *work = job_for(&units[i], identity);
        work->twin = options->keeps_logs ? NULL : bz_dict_get(&seen, work->key.text);
        if (work->twin) continue;
        if (!bz_dict_set(arena, &seen, work->key.text, work->unit)) return bz_out_of_memory(err);
        if (!is_cached(work, options)) missing[missing_count++] = work;
    }
    if (missing_count > 0 && later->source && !options->keeps_logs) {
        jobs[count] = job_for(later, identity);
        if (!is_cached(&jobs[count], options)) missing[missing_count++] = &jobs[count];
    }
    qsort(missing, (size_t)missing_count, sizeof(job *), slowest_first);
    BZ_TRY(compile_all(nvrtc, missing, missing_count, options, err));
    for (int i = 0; i < count; i++) {
        const bz_cuda_unit *twin = jobs[i].twin;
        if (twin && !copy_code(twin->code.data, twin->code.size, &units[i].code))
            return bz_out_of_memory(err);
    }
    return BRAZEN_OK;
}

brazen_status bz_cuda_compile(bz_cuda_unit *units, int count, const bz_nvrtc_options *options,
                              brazen_error *err) {
    bz_arena arena = {0};
    for (int i = 0; i < count; i++) units[i].code = (bz_bytes){0};
    bz_cuda_unit later = {"later kernels", options->wanted_later, .estimate = INFINITY};
    const brazen_status status = compile_in(&arena, units, count, &later, options, err);
    bz_cuda_free_code(&later, 1);
    bz_arena_free(&arena);
    return status;
}

void bz_cuda_free_code(bz_cuda_unit *units, int count) {
    for (int i = 0; i < count; i++) {
        free((void *)units[i].code.data);
        free(units[i].log);
        units[i].code = (bz_bytes){0};
        units[i].log = NULL;
    }
}
