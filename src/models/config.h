// Members of a model's config, which is a JSON object or NULL. One that is absent or null reads as
// `otherwise`; one of the wrong type is an error, because a default would change the numbers.
#pragma once

#include "models/weights.h"

// These read the files beside `path` into `net`, where there are any.
brazen_status bz_read_config(bz_net *net, const char *path, brazen_error *err);
brazen_status bz_read_processor_config(bz_net *net, const char *path, brazen_error *err);

json_t *bz_config_member(const json_t *config, const char *key); // NULL for null
bool bz_config_flag(bz_net *net, const json_t *config, const char *key, bool otherwise);
double bz_config_number(bz_net *net, const json_t *config, const char *key, double otherwise);
const char *bz_config_text(bz_net *net, const json_t *config, const char *key,
                           const char *otherwise);
// A whole number from 0 to a million.
int bz_config_count(bz_net *net, const json_t *config, const char *key, int otherwise);

// The same for a member that is either a list, or one value for all indices.
int bz_config_count_at(bz_net *net, const json_t *config, const char *key, int index,
                       int otherwise);
const char *bz_config_text_at(bz_net *net, const json_t *config, const char *key, int index,
                              const char *otherwise);

// Refuses a member that is there and is not `json`, the only setting that the family implements.
void bz_config_require(bz_net *net, const json_t *config, const char *key, const char *json);
// Refuses any member but `members` (base/words.h) and those that serve only training or
// bookkeeping, since one that is not understood may change the maths.
void bz_config_allow(bz_net *net, const json_t *config, const char *members);
// Refuses a model that timm made with arguments which change its maths but not its tensors.
void bz_check_timm_arguments(bz_net *net);
