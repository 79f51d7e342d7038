// Compiling takes most of a build, so only some of a class's candidates are timed: its contenders.
// Classes that differ in little but their epilogues are a family, which one class is tuned for.
#pragma once

#include "compile/cuda/selection.h"

// Gives each class that is not settled its `microseconds`, which are finite for contenders.
brazen_status bz_pick_contenders(bz_selection *selection, brazen_error *err);
// After timing, gives the classes that had a leader its choice, where that beat their own.
void bz_follow_leaders(const bz_selection *selection);
