// A prediction's results as Python's arrays.
//
// Those get copies, except that a GPU's large results are lent where they are, in page-locked
// memory, since copying them takes longer than the model does.
#include "vision.h"

#include "base/copy.h"
#include "base/mapping.h"
#include "base/shape.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { TOP = 5, LARGE_BYTES = 1 << 20 };
// A caller that keeps its results gets copies, which are sooner made than more page-locked memory.
enum { MOST_LOANS = 12, MOST_LENT_BYTES = 1 << 30 };

// ---- Loans ----

typedef struct loan {
    struct loan *next;
    brazen_prediction *prediction;
    size_t bytes;
    int count;
    struct {
        void *data, *snapshot;
        size_t bytes;
    } large[];
} loan;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // guards these three
static loan *loans;
static int loan_count;
static size_t lent_bytes;

// A forked child has no page-locked memory. So that its arrays keep their values, it gets copies at
// the same addresses. A large result has its pages to itself.
static void take_snapshots(void) {
    pthread_mutex_lock(&lock);
    for (loan *l = loans; l; l = l->next) {
        for (int i = 0; i < l->count; i++) {
            void *snapshot = l->large[i].snapshot =
                mmap(NULL, l->large[i].bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                     -1, 0);
            if (snapshot != MAP_FAILED) memcpy(snapshot, l->large[i].data, l->large[i].bytes);
        }
    }
}

static void drop_snapshots(void) {
    for (const loan *l = loans; l; l = l->next)
        for (int i = 0; i < l->count; i++)
            if (l->large[i].snapshot != MAP_FAILED) munmap(l->large[i].snapshot, l->large[i].bytes);
    pthread_mutex_unlock(&lock);
}

static void adopt_snapshots(void) {
    for (loan *l = loans; l; l = l->next) {
        for (int i = 0; i < l->count; i++)
            mremap(l->large[i].snapshot, l->large[i].bytes, l->large[i].bytes,
                   MREMAP_MAYMOVE | MREMAP_FIXED, l->large[i].data);
        l->count = 0;
    }
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(take_snapshots, drop_snapshots, adopt_snapshots);
}

static bool can_lend(const brazen_tensor *result) {
    return brazen_tensor_bytes(result) >= LARGE_BYTES &&
           (uintptr_t)result->data % (uintptr_t)getpagesize() == 0;
}

// NULL if there is nothing to lend, or too much is out already.
static loan *start_loan(brazen_prediction *prediction) {
    int count = 0;
    const brazen_tensor *results = brazen_prediction_results(prediction, &count);
    loan *made = calloc(1, sizeof *made + (size_t)count * sizeof *made->large);
    if (!made) return NULL;
    made->prediction = prediction;
    for (int i = 0; i < count; i++) {
        if (!can_lend(&results[i])) continue;
        made->large[made->count].data = results[i].data;
        made->bytes += made->large[made->count++].bytes = brazen_tensor_bytes(&results[i]);
    }
    pthread_mutex_lock(&lock);
    const bool is_granted =
        made->count && loan_count < MOST_LOANS && lent_bytes + made->bytes <= MOST_LENT_BYTES;
    if (is_granted) {
        loan_count++;
        lent_bytes += made->bytes;
        made->next = loans;
        loans = made;
    }
    pthread_mutex_unlock(&lock);
    if (is_granted) return made;
    free(made);
    return NULL;
}

static void end_loan(void *ended) {
    if (!ended) return;
    pthread_mutex_lock(&lock);
    loan **link = &loans;
    while (*link != ended) link = &(*link)->next;
    loan *found = *link;
    *link = found->next;
    loan_count--;
    lent_bytes -= found->bytes;
    pthread_mutex_unlock(&lock);
    brazen_prediction_destroy(found->prediction);
    free(found);
}

// ---- Holding ----

typedef struct {
    loan *loan;
    int count;
    void *copies[]; // NULL for what is lent
} held_results;

void bz_py_free_results(void *results) {
    held_results *held = results;
    if (!held) return;
    for (int i = 0; i < held->count; i++) free(held->copies[i]);
    end_loan(held->loan);
    free(held);
}

void *bz_py_hold_results(brazen_prediction *prediction, bool may_lend, int threads,
                         bool *is_taken) {
    int count = 0;
    const brazen_tensor *results = brazen_prediction_results(prediction, &count);
    held_results *held = calloc(1, sizeof *held + (size_t)count * sizeof(void *));
    if (!held) return NULL;
    held->count = count;
    held->loan = may_lend ? start_loan(prediction) : NULL;
    *is_taken = held->loan;
    for (int i = 0; i < count; i++) {
        if (held->loan && can_lend(&results[i])) continue;
        const size_t bytes = brazen_tensor_bytes(&results[i]);
        void *copy = held->copies[i] = malloc(bytes + 1);
        if (!copy) {
            bz_py_free_results(held);
            return NULL;
        }
        bz_ask_for_huge_pages(copy, bytes);
        bz_copy_in_parallel(threads, copy, results[i].data, bytes);
    }
    return held;
}

// ---- Handing over ----

static PyObject *list_classes(const brazen_prediction *prediction, brazen_result_kind kind) {
    int top[TOP];
    const int *indices = top;
    Py_ssize_t count = 0;
    const brazen_tensor *found = brazen_prediction_find(prediction, "classes");
    const brazen_tensor *scores = brazen_prediction_find(prediction, "logits");
    if (!scores) scores = brazen_prediction_find(prediction, "probabilities");
    if (kind == BRAZEN_RESULT_CLASSES) {
        count =
            brazen_top_classes(scores->data, brazen_prediction_class_count(prediction), top, TOP);
    } else if (found && kind != BRAZEN_RESULT_TENSORS) {
        indices = found->data;
        count = bz_elements(found->shape);
    }
    PyObject *classes = PyTuple_New(count);
    for (Py_ssize_t i = 0; classes && i < count; i++) {
        PyObject *pair = Py_BuildValue(
            "iN", indices[i], bz_py_from_text(brazen_prediction_label(prediction, indices[i])));
        if (!pair || PyTuple_SetItem(classes, i, pair)) Py_CLEAR(classes);
    }
    return classes;
}

PyObject *bz_py_from_prediction(const brazen_prediction *prediction, brazen_result_kind kind,
                                void *memory) {
    held_results *held = memory;
    if (!held) return PyErr_NoMemory();
    PyObject *lender = held->loan ? bz_py_wrap(held->loan, "loan", end_loan, NULL) : NULL;
    held->loan = NULL;
    if (PyErr_Occurred()) return NULL;
    int count = 0;
    const brazen_tensor *results = brazen_prediction_results(prediction, &count);
    PyObject *arrays = PyTuple_New(count);
    for (int i = 0; arrays && i < count; i++) {
        brazen_tensor array = results[i];
        void *copy = held->copies[i];
        held->copies[i] = NULL;
        if (copy) array.data = copy;
        PyObject *owner = copy ? bz_py_wrap(copy, "memory", free, NULL) : Py_XNewRef(lender);
        PyObject *pair = owner ? Py_BuildValue("NN", bz_py_from_tensor(&array), owner) : NULL;
        if (!pair || PyTuple_SetItem(arrays, i, pair)) Py_CLEAR(arrays);
    }
    PyObject *all = arrays ? Py_BuildValue("NN", arrays, list_classes(prediction, kind)) : NULL;
    Py_XDECREF(lender);
    return all;
}
