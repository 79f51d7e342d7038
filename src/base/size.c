#include "base/size.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char prefixes[] = "BKMGT";

bool bz_parse_size(const char *text, size_t unit, size_t *out) {
    char *end;
    double bytes = strtod(text, &end);
    if (end == text) return false;
    const char *prefix = *end ? strchr(prefixes, toupper((unsigned char)*end)) : NULL;
    bytes = prefix ? ldexp(bytes, 10 * (int)(prefix - prefixes)) : bytes * (double)unit;
    if (prefix && *++end && prefix != prefixes)
        end += strcasecmp(end, "iB") == 0 ? 2 : strcasecmp(end, "B") == 0;
    if (*end || !(bytes >= 0 && bytes < 0x1p62)) return false;
    *out = (size_t)bytes;
    return true;
}

bz_size_string bz_size_text(double bytes) {
    int power = 0;
    for (; bytes >= 1000 && prefixes[power + 1]; power++) bytes /= 1024;
    bz_size_string size;
    snprintf(size.text, sizeof size.text, "%.*f %c%s", power > 0, bytes, prefixes[power],
             power ? "iB" : "");
    return size;
}
