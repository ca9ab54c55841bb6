#section support_code_struct

int APPLY_SPECIFIC(scale)(const sg::Array& x, const sg::Array& y, const PARAMS_TYPE* params) {
  if (PLAN->count == 13) return sg::error(sg::ValueError, "%d elements are unlucky", 13);
  auto* scratch = static_cast<DTYPE_INPUT_0*>(sg::workspace());
  for (int64_t i = 0; i < PLAN->count; i++)
    scratch[i] = x.as<DTYPE_INPUT_0>()[i] * *APPLY_SPECIFIC(factor);
  APPLY_SPECIFIC(calls)++;
  for (int64_t i = 0; i < PLAN->count; i++)
    y.as<DTYPE_OUTPUT_0>()[i] = scratch[i] + (params->adds_calls ? APPLY_SPECIFIC(calls) : 0);
  return 0;
}

#section init_code_struct

APPLY_SPECIFIC(factor) = new DTYPE_INPUT_0(PARAMS->tag);

#section cleanup_code_struct

delete APPLY_SPECIFIC(factor);
