#include "graph/text/scanner.h"

#include "base/number.h"
#include "base/shape.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// Bounds the memory that one short line can ask for.
#define MOST_REPEATED_ELEMENTS ((int64_t)1 << 26) // in a whole text

static bool is_digit(int c) { return c >= '0' && c <= '9'; }
static bool starts_name(int c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '/';
}

static size_t word_length(const char *at, const char *end) {
    const char *p = at;
    if (p == end || !starts_name(*p)) return 0;
    while (p < end && (starts_name(*p) || is_digit(*p) || *p == '.' || *p == ':')) p++;
    return (size_t)(p - at);
}

static bool word_is(const char *at, const char *end, const char *word) {
    return word_length(at, end) == strlen(word) && memcmp(at, word, strlen(word)) == 0;
}

size_t bz_bare_name_length(const char *at, const char *end) {
    const bool reserved =
        word_is(at, end, "_") || word_is(at, end, "inf") || word_is(at, end, "nan");
    return reserved ? 0 : word_length(at, end);
}

void *bz_scan_memory(bz_scanner *s, void *memory) {
    if (!memory) brazen_graph_fail(s->graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
    return memory;
}

int bz_scan_peek(bz_scanner *s) {
    for (bool in_comment = false; s->at < s->end && !bz_scan_failed(s); s->at++) {
        const char c = *s->at;
        in_comment = c != '\n' && (in_comment || c == '#');
        if (c == '\n' ? !s->open_brackets : !in_comment && c != ' ' && c != '\t' && c != '\r')
            return (unsigned char)c;
    }
    return -1;
}

void bz_scan_expected(bz_scanner *s, const char *what) {
    const int next = bz_scan_peek(s);
    int length = 0;
    while (length < 24 && s->at + length < s->end && s->at[length] >= ' ') length++;
    if (length) bz_scan_fail(s, "expected %s, but found '%.*s'", what, length, s->at);
    else if (next < 0) bz_scan_fail(s, "expected %s, but the text ends", what);
    else if (next == '\n') bz_scan_fail(s, "expected %s, but the line ends", what);
    else bz_scan_fail(s, "expected %s, but found the byte 0x%02x", what, (unsigned)next);
}

bool bz_scan_accept(bz_scanner *s, char sign) {
    if (bz_scan_peek(s) != sign) return false;
    s->at++;
    s->open_brackets += (strchr("([{", sign) != NULL) - (strchr(")]}", sign) != NULL);
    return true;
}

void bz_scan_expect(bz_scanner *s, char sign) {
    if (!bz_scan_accept(s, sign)) bz_scan_expected(s, (char[]){'\'', sign, '\'', 0});
}

bool bz_scan_word(bz_scanner *s, const char *word) {
    if (bz_scan_peek(s) < 0 || !word_is(s->at, s->end, word)) return false;
    s->at += strlen(word);
    return true;
}

static int hex_digit(char c) {
    const int letter = (c | 0x20) - 'a';
    return is_digit(c) ? c - '0' : letter >= 0 && letter < 6 ? 10 + letter : -256;
}

static const char *scan_quoted(bz_scanner *s) {
    const char *close = ++s->at;
    while (close < s->end && *close != '"' && *close != '\n')
        close += *close == '\\' && close + 1 < s->end ? 2 : 1;
    if (close == s->end || *close != '"') {
        bz_scan_fail(s, "a quote is not closed");
        return NULL;
    }
    char *text = bz_scan_memory(s, bz_alloc(&s->scratch, (size_t)(close - s->at) + 1, 1));
    for (char *to = text; text && s->at < close;) {
        int c = (unsigned char)*s->at++;
        if (c == '\\' && *s->at == 'x' && close - s->at >= 3) {
            c = 16 * hex_digit(s->at[1]) + hex_digit(s->at[2]);
            s->at += 3;
        } else if (c == '\\') {
            c = *s->at == '"' || *s->at == '\\' ? *s->at++ : -1;
        }
        if (c <= 0) {
            bz_scan_fail(s, "in quotes, a backslash starts \\\", \\\\ or \\xNN, and no byte is 0");
            return NULL;
        }
        *to++ = (char)c;
    }
    s->at = close + 1;
    return text;
}

const char *bz_scan_name(bz_scanner *s) {
    const int next = bz_scan_peek(s);
    if (next == '"') return scan_quoted(s);
    const size_t length = next < 0 ? 0 : bz_bare_name_length(s->at, s->end);
    s->at += length;
    return length ? bz_scan_memory(s, bz_copy(&s->scratch, s->at - length, length)) : NULL;
}

// ---- Numbers ----

bool bz_scan_is_number(bz_scanner *s) {
    const int next = bz_scan_peek(s);
    return next >= 0 && (is_digit(next) || next == '-' || next == '+' || next == '.' ||
                         word_is(s->at, s->end, "inf") || word_is(s->at, s->end, "nan"));
}

bz_text_number bz_scan_number(bz_scanner *s) {
    char text[64] = "", *stop = text;
    size_t length = 0;
    const bool is_number = bz_scan_is_number(s);
    for (const char *p = s->at; is_number && p < s->end && length < sizeof text - 1; p++) {
        if (!*p || !strchr("0123456789+-.eEinfa", *p)) break;
        text[length++] = *p;
    }
    bz_text_number result = {.is_float = strpbrk(text, ".eEn") != NULL};
    result.number = strtod(text, &stop);
    errno = 0;
    if (!result.is_float)
        result.integer =
            *text == '-' ? strtoll(text, &stop, 10) : (int64_t)strtoull(text, &stop, 10);
    if (!length || *stop) bz_scan_expected(s, "a number");
    else if (errno) bz_scan_fail(s, "%s does not fit in 64 bits", text);
    else s->at += length;
    return result;
}

bz_text_numbers bz_scan_list(bz_scanner *s) {
    bz_text_numbers list = {0};
    bz_scan_expect(s, '[');
    if (bz_scan_accept(s, ']')) return list;
    do {
        bz_text_number *number = bz_scan_memory(s, BZ_PUSH(&s->scratch, &list.all));
        if (!number) break;
        *number = bz_scan_number(s);
        list.any_float |= number->is_float;
    } while (bz_scan_accept(s, ','));
    bz_scan_expect(s, ']');
    return list;
}

// ---- Tensors ----

static brazen_dtype scan_dtype(bz_scanner *s) {
    for (brazen_dtype dtype = 1; (int)dtype < BZ_DTYPE_END; dtype++)
        if (bz_scan_word(s, brazen_dtype_name(dtype))) return dtype;
    return 0;
}

bool bz_scan_is_tensor(bz_scanner *s) {
    const char *start = s->at;
    const bool is_tensor = scan_dtype(s) && bz_scan_peek(s) == '[';
    s->at = start;
    return is_tensor;
}

static int64_t scan_count(bz_scanner *s, const char *what) {
    if (!is_digit(bz_scan_peek(s))) bz_scan_expected(s, what);
    const bz_text_number count = bz_scan_number(s);
    if (count.is_float || count.integer < 0) bz_scan_fail(s, "%g is not %s", count.number, what);
    return count.integer;
}

brazen_tensor bz_scan_type(bz_scanner *s) {
    brazen_tensor tensor = {.dtype = scan_dtype(s)};
    if (!tensor.dtype) bz_scan_expected(s, "a type such as f32[1,3]");
    bz_scan_expect(s, '[');
    if (bz_scan_accept(s, ']')) return tensor;
    do {
        if (tensor.shape.rank == BRAZEN_MAX_RANK)
            bz_scan_fail(s, "a tensor has at most %d axes", BRAZEN_MAX_RANK);
        else
            tensor.shape.dims[tensor.shape.rank++] =
                bz_scan_accept(s, '?') ? -1 : scan_count(s, "a size");
    } while (bz_scan_accept(s, ','));
    bz_scan_expect(s, ']');
    return tensor;
}

static void scan_element(bz_scanner *s, const brazen_tensor *tensor, int64_t index) {
    const bz_text_number element = bz_scan_number(s);
    if (bz_is_float(tensor->dtype)) {
        bz_store_float(tensor->dtype, tensor->data, index, element.number);
        return;
    }
    bz_store_int(tensor->dtype, tensor->data, index, element.integer);
    if (element.is_float || bz_load_float(tensor->dtype, tensor->data, index) != element.number)
        bz_scan_fail(s, "%s cannot hold %.17g", brazen_dtype_name(tensor->dtype), element.number);
}

static void scan_elements(bz_scanner *s, brazen_tensor *tensor) {
    const int64_t elements = bz_elements(tensor->shape);
    const size_t size = brazen_dtype_size(tensor->dtype);
    bz_scan_expect(s, '{');
    if (elements > bz_max(MOST_REPEATED_ELEMENTS - s->repeated, s->end - s->at))
        bz_scan_fail(s, "%" PRId64 " elements are too many to write as text", elements);
    if (bz_scan_failed(s)) return;
    char *data = bz_scan_memory(s, bz_alloc(&s->graph->arena, (size_t)elements + 1, size));
    if (!data) return;
    tensor->data = data;
    int64_t count = 0;
    if (bz_scan_peek(s) != '}') {
        do scan_element(s, tensor, bz_min(count++, elements));
        while (bz_scan_accept(s, ','));
    }
    bz_scan_expect(s, '}');
    s->repeated += elements - count;
    if (count != 1 && count != elements)
        bz_scan_fail(s, "the shape %s has %" PRId64 " elements, but %" PRId64 " are given",
                     bz_shape_text(tensor->shape).text, elements, count);
    for (size_t i = 1; count == 1 && i < (size_t)elements; i++) memcpy(data + i * size, data, size);
}

static void scan_weights(bz_scanner *s, brazen_tensor *tensor) {
    const int64_t number = scan_count(s, "a number of weights");
    if (bz_scan_failed(s)) return;
    if (number >= s->weight_count)
        bz_scan_fail(s, "there are no weights @%" PRId64 "; only an engine's graph has any",
                     number);
    else if (s->weights[number].size != brazen_tensor_bytes(tensor))
        bz_scan_fail(s, "weights @%" PRId64 " have %zu bytes, but their type needs %zu", number,
                     s->weights[number].size, brazen_tensor_bytes(tensor));
    else tensor->data = (void *)s->weights[number].data;
}

brazen_tensor bz_scan_tensor(bz_scanner *s) {
    brazen_tensor tensor = bz_scan_type(s);
    brazen_error error;
    if (bz_check_shape(tensor.shape, &error) != BRAZEN_OK) bz_scan_fail(s, "%s", error.message);
    if (bz_scan_failed(s)) return tensor;
    if (bz_scan_accept(s, '@')) scan_weights(s, &tensor);
    else scan_elements(s, &tensor);
    return tensor;
}
