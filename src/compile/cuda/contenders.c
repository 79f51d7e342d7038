#include "compile/cuda/contenders.h"

#include <math.h>
#include <string.h>

enum { MOST_RIVALS = 100 }; // of a whole plan, beside each class's first contender
// Shares are of the time of a call, which is the plan's and this many microseconds.
static const double CALL_OVERHEAD = 40;
static const double OWN_TUNING_SHARE = 0.03; // from which a class never follows
static const double LEAST_GAIN = 0.003;      // that a rival must promise

// A class's claim to contenders.
typedef struct {
    double share; // by the estimates, with that of its followers
    int count;    // so far
    int next;     // the most promising candidate that is no contender, or -1
} claim;

static double estimate_of(const bz_kernel_class *class, int candidate) {
    return class->candidates.list.items[candidate].estimate;
}

static int next_contender(const bz_kernel_class *class, int count) {
    int next = -1;
    for (int i = 0; i < class->candidates.list.count; i++)
        if (isinf(class->microseconds[i]) &&
            (next < 0 || estimate_of(class, i) < estimate_of(class, next)))
            next = i;
    const bool is_hopeless =
        next >= 0 && count > 2 && estimate_of(class, next) > 1.4 * bz_chosen(class)->estimate + 1;
    return is_hopeless ? -1 : next;
}

static void admit(bz_kernel_class *class, int candidate, claim *own) {
    class->microseconds[candidate] = 0;
    own->next = next_contender(class, ++own->count);
}

static void find_shares(const bz_selection *selection, claim *claims) {
    double whole = CALL_OVERHEAD;
    for (int i = 0; i < selection->steps.count && !selection->steps.items[i].fusion; i++)
        whole += bz_chosen(selection->class_of[i])->estimate;
    for (int i = 0; i < selection->classes.count; i++) {
        const bz_kernel_class *class = selection->classes.items[i];
        claims[i].next = -1;
        if (class->is_settled) continue;
        // Many fusions lose to their parts.
        claims[i].share = (class->is_open ? 0.4 : 1) * class->members * bz_chosen(class)->estimate;
        claims[i].share /= whole;
    }
}

// The largest class of each family. False when memory runs out.
static bool find_leaders(bz_selection *selection, claim *claims, bz_dict *leaders) {
    for (int i = 0; i < selection->classes.count; i++) {
        const bz_kernel_class *class = selection->classes.items[i];
        const claim *leader = bz_dict_get(leaders, class->family.text);
        if (class->is_settled || class->is_open || (leader && leader->share >= claims[i].share))
            continue;
        if (!bz_dict_set(&selection->arena, leaders, class->family.text, &claims[i])) return false;
    }
    return true;
}

static void admit_first(const bz_selection *selection, int index, claim *claims,
                        const bz_dict *leaders) {
    bz_kernel_class *class = selection->classes.items[index];
    claim *own = &claims[index], *leader = bz_dict_get(leaders, class->family.text);
    const bool is_minor = own->share < OWN_TUNING_SHARE;
    if (class->inherited) class->choice = (int)(class->inherited - class->candidates.list.items);
    admit(class, class->choice, own);
    if (is_minor && class->inherited) {
        own->next = -1;
    } else if (is_minor && leader && leader != own) {
        class->leader = selection->classes.items[leader - claims];
        leader->share += own->share;
        own->next = -1;
    }
}

brazen_status bz_pick_contenders(bz_selection *selection, brazen_error *err) {
    const int classes = selection->classes.count;
    claim *claims = BZ_NEW(&selection->arena, claim, classes);
    bz_dict leaders = {0};
    if (!claims) return bz_out_of_memory(err);
    find_shares(selection, claims);
    if (!find_leaders(selection, claims, &leaders)) return bz_out_of_memory(err);
    for (int i = 0; i < classes; i++) {
        bz_kernel_class *class = selection->classes.items[i];
        if (class->is_settled) continue;
        class->microseconds = BZ_NEW(&selection->arena, double, class->candidates.list.count);
        if (!class->microseconds) return bz_out_of_memory(err);
        for (int k = 0; k < class->candidates.list.count; k++) class->microseconds[k] = INFINITY;
        admit_first(selection, i, claims, &leaders);
    }
    // What a class's next contender gains falls with about the square of its rank.
    for (int rivals = 0; rivals < MOST_RIVALS; rivals++) {
        int best = -1;
        double most = LEAST_GAIN;
        for (int i = 0; i < classes; i++) {
            const double gain = claims[i].next < 0 ? 0 : claims[i].share / pow(claims[i].count, 2);
            if (gain > most) best = i, most = gain;
        }
        if (best < 0) break;
        admit(selection->classes.items[best], claims[best].next, &claims[best]);
    }
    return BRAZEN_OK;
}

static int find_candidate(const bz_kernel_class *class, const char *name) {
    for (int i = 0; i < class->candidates.list.count; i++)
        if (strcmp(class->candidates.list.items[i].name, name) == 0) return i;
    return -1;
}

void bz_follow_leaders(const bz_selection *selection) {
    const double nearly = 1.02; // as fast, which is not worth another kernel
    for (int i = 0; i < selection->classes.count; i++) {
        bz_kernel_class *class = selection->classes.items[i];
        const bz_kernel_class *leader = class->leader;
        if (!leader) continue;
        const int wanted = find_candidate(class, bz_chosen(leader)->name);
        const int present = find_candidate(leader, bz_chosen(class)->name);
        const double *times = leader->microseconds;
        if (wanted >= 0 && (present < 0 || times[present] > nearly * times[leader->choice]))
            class->choice = wanted;
    }
}
