// A hash of many stretches of host memory, for noticing that weights have changed.
#include "native.h"

#include "base/hash.h"
#include "base/threads.h"

enum { BLOCKS_WORTH_A_THREAD = 8 };

typedef struct {
    const void *data;
    size_t size;
} block;

typedef struct {
    const block *blocks;
    bz_hash *hashes;
} hashing;

static void hash_block(void *job, int64_t index) {
    const hashing *work = job;
    work->hashes[index] = bz_hash_bytes(work->blocks[index].data, work->blocks[index].size);
}

// Takes bytes that hold an address and a size for each block, and a number of threads.
static PyObject *hash_blocks(PyObject *self, PyObject *args) {
    (void)self;
    const char *table = NULL;
    Py_ssize_t table_size = 0;
    int threads = 0;
    if (!PyArg_ParseTuple(args, "y#i", &table, &table_size, &threads)) return NULL;
    const size_t count = (size_t)table_size / sizeof(block);
    hashing work = {(const block *)table, calloc(count + 1, sizeof(bz_hash))};
    if (!work.hashes) return PyErr_NoMemory();
    if (count < BLOCKS_WORTH_A_THREAD) threads = 1;
    WITHOUT_GIL(bz_parallel_for(threads, (int64_t)count, hash_block, &work));
    const bz_hash whole = bz_hash_bytes(work.hashes, count * sizeof(bz_hash));
    free(work.hashes);
    return PyLong_FromUnsignedLongLong(whole.low);
}

PyMethodDef bz_py_fingerprint_functions[] = {{"hash_blocks", hash_blocks, METH_VARARGS}, {0}};
