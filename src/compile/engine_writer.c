#include "compile/engine_writer.h"

#include "base/json.h"
#include "base/number.h"
#include "base/threads.h"
#include "graph/source.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PARALLEL_BYTES ((size_t)4 << 20) // less is not worth waking threads for
#define LARGE_BYTES ((size_t)1 << 20)

static brazen_status fail_to_write(const bz_engine_writer *writer, int cause, brazen_error *err) {
    if (writer->in_memory)
        return bz_fail(err, BRAZEN_OUT_OF_MEMORY, "cannot keep the engine in memory: %s",
                       strerror(cause));
    return bz_fail(err, BRAZEN_SYSTEM_ERROR, "cannot write '%s': %s", writer->file.path,
                   strerror(cause));
}

// Not a memfd, which a limit on the size of files would refuse as it does the disk.
static int write_to_memory(bz_engine_writer *writer, bz_bytes bytes, uint64_t offset) {
    if (offset + bytes.size > writer->capacity) {
        const size_t capacity =
            (size_t)bz_max((int64_t)writer->size, (int64_t)(offset + bytes.size));
        void *memory =
            writer->memory
                ? mremap(writer->memory, writer->capacity, capacity, MREMAP_MAYMOVE)
                : mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (memory == MAP_FAILED) return errno;
        writer->memory = memory;
        writer->capacity = capacity;
    }
    if (bytes.size) memcpy(writer->memory + offset, bytes.data, bytes.size);
    return 0;
}

// Returns 0 or an errno.
static int write_at(bz_engine_writer *writer, bz_bytes bytes, uint64_t offset) {
    if (writer->in_memory) return write_to_memory(writer, bytes, offset);
    for (size_t done = 0; done < bytes.size;) {
        const ssize_t written = pwrite(fileno(writer->file.stream), bytes.data + done,
                                       bytes.size - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR) return errno;
        if (written > 0) done += (size_t)written;
    }
    return 0;
}

static uint64_t next_offset(const bz_engine_writer *writer) {
    return (uint64_t)bz_round_up((int64_t)writer->size, BZ_BUFFER_ALIGNMENT);
}

brazen_status bz_begin_engine(bz_engine_writer *writer, const char *path, brazen_engine *parent,
                              brazen_error *err) {
    *writer =
        (bz_engine_writer){.in_memory = !path, .size = sizeof(bz_engine_header), .parent = parent};
    writer->manifest =
        json_pack("{ss s[] s[] s[]}", "brazen", BRAZEN_VERSION, "inputs", "plans", "blobs");
    if (!writer->manifest) return bz_out_of_memory(err);
    return path ? bz_create_file(path, &writer->file, err) : BRAZEN_OK;
}

// ---- Writing a list of blobs, now or beside other work ----

typedef struct {
    bz_hash hash;
    uint64_t offset; // 0 when the engine has the blob already
    bz_bytes bytes;
} placement;

struct bz_write_job {
    bz_engine_writer *writer;
    placement *places;
    int count, cause; // 0 or an errno
    pthread_t thread;
};

// One at a time, since the kernel lets only one thread write to a file.
static void *do_job(void *argument) {
    struct bz_write_job *job = argument;
    for (const placement *at = job->places; at < job->places + job->count && !job->cause; at++) {
        if (!at->offset) continue;
        job->cause = write_at(job->writer, at->bytes, at->offset);
        // The disk can work while the build goes on, which shortens the wait for it at the end.
        if (at->bytes.size > LARGE_BYTES && !job->writer->in_memory)
            sync_file_range(fileno(job->writer->file.stream), (off_t)at->offset,
                            (off_t)at->bytes.size, SYNC_FILE_RANGE_WRITE);
    }
    return NULL;
}

static brazen_status finish_background_job(bz_engine_writer *writer, brazen_error *err) {
    struct bz_write_job *job = writer->background;
    if (!job) return BRAZEN_OK;
    pthread_join(job->thread, NULL);
    writer->background = NULL;
    return job->cause ? fail_to_write(writer, job->cause, err) : BRAZEN_OK;
}

static brazen_status start_background_job(bz_engine_writer *writer, struct bz_write_job job,
                                          brazen_error *err) {
    BZ_TRY(finish_background_job(writer, err));
    job.places = bz_copy(&writer->arena, job.places, (size_t)job.count * sizeof *job.places);
    struct bz_write_job *copy = job.places ? bz_copy(&writer->arena, &job, sizeof job) : NULL;
    if (!copy) return bz_out_of_memory(err);
    if (pthread_create(&copy->thread, NULL, do_job, copy) == 0) {
        writer->background = copy;
        return BRAZEN_OK;
    }
    do_job(copy);
    return copy->cause ? fail_to_write(writer, copy->cause, err) : BRAZEN_OK;
}

void bz_discard_engine(bz_engine_writer *writer) {
    finish_background_job(writer, NULL);
    bz_abandon_file(&writer->file);
    bz_unmap_file(&(bz_bytes){writer->memory, writer->capacity});
    json_decref(writer->manifest);
    bz_arena_free(&writer->arena);
    *writer = (bz_engine_writer){0};
}

// ---- Blobs ----

typedef struct {
    char text[48];
} memory_key;

static memory_key key_of(bz_bytes bytes) {
    memory_key key;
    snprintf(key.text, sizeof key.text, "%p %zx", (const void *)bytes.data, bytes.size);
    return key;
}

static bool remember(bz_engine_writer *writer, bz_bytes bytes, const char *name) {
    const char *key = bz_strdup(&writer->arena, key_of(bytes).text);
    return key && bz_dict_set(&writer->arena, &writer->lasting, key, (void *)name);
}

brazen_status bz_remember_blob(bz_engine_writer *writer, const bz_blob *blob, brazen_error *err) {
    return remember(writer, blob->bytes, blob->name) ? BRAZEN_OK : bz_out_of_memory(err);
}

static bool place(bz_engine_writer *writer, bz_bytes bytes, bool lasting, placement *at,
                  const char **name) {
    if (!*name) {
        *name = bz_strdup(&writer->arena, bz_hash_hex(at->hash).text);
        if (!*name || (lasting && !remember(writer, bytes, *name))) return false;
    }
    if (bz_dict_get(&writer->written, *name) ||
        (writer->parent && bz_find_blob(&writer->parent->blobs, *name)))
        return true;
    at->offset = next_offset(writer);
    at->bytes = bytes;
    writer->size = at->offset + bytes.size;
    return bz_dict_set(&writer->arena, &writer->written, *name, writer) &&
           json_array_append_new(
               json_object_get(writer->manifest, "blobs"),
               json_pack("[sII]", *name, (json_int_t)at->offset, (json_int_t)bytes.size)) == 0;
}

typedef struct {
    const bz_bytes *blobs;
    const char *const *names; // NULL for a blob whose hash is not yet known
    placement *places;
} hashing;

static void hash_blob(void *job, int64_t i) {
    const hashing *h = job;
    if (!h->names[i]) h->places[i].hash = bz_hash_bytes(h->blobs[i].data, h->blobs[i].size);
}

static brazen_status write_blobs(bz_engine_writer *writer, const bz_bytes *blobs, int count,
                                 bool lasting, placement *places, const char **names,
                                 brazen_error *err) {
    size_t total = 0;
    for (int i = 0; i < count; i++) {
        names[i] = bz_dict_get(&writer->lasting, key_of(blobs[i]).text);
        total += blobs[i].size;
    }
    bz_parallel_for(bz_threads_if(total > PARALLEL_BYTES), count, hash_blob,
                    &(hashing){blobs, names, places});

    const uint64_t start = writer->size;
    for (int i = 0; i < count; i++)
        if (!place(writer, blobs[i], lasting, &places[i], &names[i])) return bz_out_of_memory(err);
    struct bz_write_job job = {writer, places, count};
    if (lasting && !writer->in_memory && writer->size - start > PARALLEL_BYTES)
        return start_background_job(writer, job, err);
    do_job(&job);
    return job.cause ? fail_to_write(writer, job.cause, err) : BRAZEN_OK;
}

brazen_status bz_write_blobs(bz_engine_writer *writer, const bz_bytes *blobs, int count,
                             bool lasting, const char **names, brazen_error *err) {
    placement *places = calloc((size_t)count + 1, sizeof *places);
    if (!places) return bz_out_of_memory(err);
    const brazen_status status = write_blobs(writer, blobs, count, lasting, places, names, err);
    free(places);
    return status;
}

brazen_status bz_lend_blobs(bz_engine_writer *writer, const bz_bytes *blobs, int count,
                            brazen_error *err) {
    const char **names = BZ_NEW(&writer->arena, const char *, count);
    placement *places = BZ_NEW(&writer->arena, placement, count);
    if (!names || !places) return bz_out_of_memory(err);
    bz_parallel_for(bz_threads_if(count > 16), count, hash_blob, &(hashing){blobs, names, places});
    for (int i = 0; i < count; i++) {
        const char *name = bz_strdup(&writer->arena, bz_hash_hex(places[i].hash).text);
        bz_blob *lent = name ? BZ_PUSH(&writer->arena, &writer->lent) : NULL;
        if (!lent || !remember(writer, blobs[i], name) ||
            !bz_dict_set(&writer->arena, &writer->written, name, writer))
            return bz_out_of_memory(err);
        *lent = (bz_blob){name, blobs[i]};
    }
    return BRAZEN_OK;
}

brazen_status bz_write_blob(bz_engine_writer *writer, const void *data, size_t size,
                            const char **name, brazen_error *err) {
    return bz_write_blobs(writer, &(bz_bytes){data, size}, 1, false, name, err);
}

brazen_status bz_copy_blob(bz_engine_writer *writer, const bz_blob *blob, brazen_error *err) {
    const char *name = bz_strdup(&writer->arena, blob->name);
    placement at = {0};
    if (!name || !place(writer, blob->bytes, false, &at, &name)) return bz_out_of_memory(err);
    const int cause = at.offset ? write_at(writer, blob->bytes, at.offset) : 0;
    return cause ? fail_to_write(writer, cause, err) : BRAZEN_OK;
}

brazen_status bz_write_json_blob(bz_engine_writer *writer, const json_t *json, const char **name,
                                 brazen_error *err) {
    char *text = bz_json_dump(json, JSON_COMPACT);
    if (!text) return bz_out_of_memory(err);
    const brazen_status status = bz_write_blob(writer, text, strlen(text), name, err);
    free(text);
    return status;
}

// ---- The end ----

static brazen_status write_manifest(bz_engine_writer *writer, brazen_error *err) {
    char *text = bz_json_dump(writer->manifest, JSON_COMPACT);
    if (!text) return bz_out_of_memory(err);
    const bz_bytes manifest = {(const uint8_t *)text, strlen(text)};
    bz_engine_header header = {.format = BZ_ENGINE_FORMAT,
                               .file_size = next_offset(writer) + manifest.size,
                               .manifest_offset = next_offset(writer),
                               .manifest_size = manifest.size,
                               .manifest_hash = bz_hash_bytes(manifest.data, manifest.size)};
    memcpy(header.magic, BZ_ENGINE_MAGIC, sizeof header.magic);
    header.header_hash = bz_hash_bytes(&header, offsetof(bz_engine_header, header_hash)).low;
    int cause = write_at(writer, manifest, header.manifest_offset);
    if (!cause) cause = write_at(writer, (bz_bytes){(const uint8_t *)&header, sizeof header}, 0);
    free(text);
    writer->size = header.file_size;
    return cause ? fail_to_write(writer, cause, err) : BRAZEN_OK;
}

static brazen_status check_origins(const bz_engine_writer *writer, brazen_status status,
                                   brazen_error *err) {
    status = bz_unless_engine_changed(writer->parent, status, err);
    return writer->source ? bz_unless_source_changed(writer->source, status, err) : status;
}

// It is held open while it gets its name, since another process may then replace or remove it.
static brazen_status commit_and_map(bz_engine_writer *writer, bz_bytes *out, brazen_error *err) {
    const int descriptor = fcntl(fileno(writer->file.stream), F_DUPFD_CLOEXEC, 0);
    if (descriptor < 0) return fail_to_write(writer, errno, err);
    const brazen_status status = bz_commit_file(&writer->file, err);
    if (status == BRAZEN_OK) return bz_map_descriptor(descriptor, writer->file.path, out, err);
    close(descriptor);
    return status;
}

brazen_status bz_finish_engine(bz_engine_writer *writer, brazen_engine **out, brazen_error *err) {
    if (out) *out = NULL;
    BZ_TRY(check_origins(writer, finish_background_job(writer, err), err));
    BZ_TRY(write_manifest(writer, err));
    if (!out) return writer->in_memory ? BRAZEN_OK : bz_commit_file(&writer->file, err);
    bz_bytes file = {writer->memory, writer->capacity};
    writer->memory = NULL;
    writer->capacity = 0;
    if (!writer->in_memory) BZ_TRY(commit_and_map(writer, &file, err));
    const char *path = writer->in_memory ? NULL : writer->file.path;
    brazen_engine *engine;
    BZ_TRY(bz_engine_adopt(file, path, writer->parent, &engine, err));
    brazen_status status = BRAZEN_OK;
    for (int i = 0; i < writer->lent.count && status == BRAZEN_OK; i++)
        status = bz_borrow_blob(&engine->blobs, writer->lent.items[i].name,
                                writer->lent.items[i].bytes, err);
    if (status == BRAZEN_OK) *out = engine;
    else brazen_engine_destroy(engine);
    return status;
}
