// Matrix products on the CPU.

#section support_code

#include "cpu_matmul.h"

#section support_code_plan

sg::products::MatMulPlan<DTYPE_OUTPUT_0> matmul;

#section init_code_plan

PLAN->matmul.choose(sg::products::MatMul<DTYPE_OUTPUT_0>::of(INPUT_0, INPUT_1, OUTPUT_0,
                                                             PARAMS->transpose_a,
                                                             PARAMS->transpose_b, PARAMS->scale));

#section code

PLAN->matmul.run(sg::products::MatMul<DTYPE_OUTPUT_0>::of(INPUT_0, INPUT_1, OUTPUT_0,
                                                          PARAMS->transpose_a, PARAMS->transpose_b,
                                                          PARAMS->scale));
