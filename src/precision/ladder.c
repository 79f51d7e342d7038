#include "precision/ladder.h"

#include "base/error.h"

// Cheapest first. BF16 costs what FP16 does, but is worth its lost digits only for its range.
static const brazen_dtype rungs[] = {BRAZEN_F16, BRAZEN_BF16, BRAZEN_F32};
enum { TOP = BZ_COUNT(rungs) - 1 };

static int rung_of(brazen_dtype dtype) {
    int rung = 0;
    while (rung < TOP && rungs[rung] != dtype) rung++;
    return rung;
}

static bool gives(brazen_dtype dtype, brazen_dtype above, bz_need need) {
    const bz_number_type *own = bz_type_row(dtype), *old = bz_type_row(above);
    return (!(need & BZ_MORE_RANGE) || own->largest > 2 * old->largest) &&
           (!(need & BZ_MORE_DIGITS) || own->digits > old->digits);
}

brazen_dtype bz_rung_above(brazen_dtype dtype, bz_need need) {
    for (int rung = rung_of(dtype) + 1; rung < TOP; rung++)
        if (gives(rungs[rung], dtype, need)) return rungs[rung];
    return rungs[TOP];
}

bool bz_is_higher_rung(brazen_dtype dtype, brazen_dtype other) {
    return rung_of(dtype) > rung_of(other);
}
