// Fused attention: through cuDNN, or with a kernel of ours for the sizes that it has no engine for.

#section kernels

#include "cuda_attention.h"

__global__ void attention(sg::nn::Attention<DTYPE_OUTPUT_0> attention) {
  sg::nn::attend(attention);
}

#section support_code

#include "dnn_attention.h"

#section support_code_plan

sg::nn::CudnnAttention cudnn;

#section init_code_plan

const auto attention = sg::nn::attention_of<DTYPE_OUTPUT_0>(&INPUT_0, &OUTPUT_0, PARAMS);
const auto graph = [&] { return sg::nn::AttentionGraph(attention); };
if (PLAN->cudnn.prepare(attention, "output", sg::options().workspace_limit, graph)) FAIL;
if (PLAN->cudnn) sg::request_workspace(PLAN->cudnn.workspace_bytes());

#section code

const auto attention = sg::nn::attention_of<DTYPE_OUTPUT_0>(&INPUT_0, &OUTPUT_0, PARAMS);
if (PLAN->cudnn ? PLAN->cudnn.run(attention, {}, sg::workspace())
                : KERNEL(attention)(sg::nn::grid_for_rows(attention.query_rows()), attention))
  FAIL;
