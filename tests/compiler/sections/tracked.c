// Scales its input, and appends a line to a log for each section that runs.

#section support_code

#include <stdio.h>

static void note(const char* path, const char* event, long long tag) {
  FILE* log = fopen(path, "a");
  fprintf(log, "%s %lld\n", event, tag);
  fclose(log);
}
static int loads = 0;

#section init_code

loads++;

#section support_code_apply

static int APPLY_SPECIFIC(node_loads) = 0;

#section init_code_apply

APPLY_SPECIFIC(node_loads)++;

#section support_code_struct

// The factor, in the memory of the device.
DTYPE_INPUT_0* APPLY_SPECIFIC(factor);
long long APPLY_SPECIFIC(calls);

#section init_code_struct

if (APPLY_SPECIFIC(factor) || APPLY_SPECIFIC(calls) || loads != 1 ||
    APPLY_SPECIFIC(node_loads) != 1) {
  sg::error(sg::RuntimeError, "the state is not fresh");
  FAIL;
}
note(PARAMS->log, "init", PARAMS->tag);
if (PARAMS->fails_in_init) {
  sg::error(sg::ValueError, "node %d refuses to start", int(PARAMS->tag));
  FAIL;
}

#section cleanup_code_struct

note(PARAMS->log, "cleanup", PARAMS->tag);

#section support_code_plan

int64_t count;

#section init_code_plan

PLAN->count = INPUT_0.size();
sg::request_workspace(PLAN->count * ITEMSIZE_INPUT_0);
note(PARAMS->log, "plan", PLAN->count);

#section cleanup_code_plan

note(PARAMS->log, "unplan", PLAN->count);
