// Three ways to run a node, each of which writes its own number. Way 0 takes far longer than the
// others. Way 1 suits only even sizes, and way 2 only odd ones.

#section kernels

__global__ void dawdle(int steps, float way, int64_t count, float* scratch, float* y) {
  float value = *scratch;
  for (int step = 0; step < steps; step++) value = value * 0.5f + 1;
  *scratch = value;
  for (int64_t i = 0; i < count; i++) y[i] = way;
}

#section support_code_plan

int way;

#section init_code_plan

const auto prepare = [&](int way) {
  if (way > 0 && way != 1 + INPUT_0.size() % 2) return sg::Preparation::unsuited;
  if (way == 2 && INPUT_0.size() == 13) {
    sg::error(sg::ValueError, "13 elements are unlucky");
    return sg::Preparation::failed;
  }
  PLAN->way = way;
  const bool is_greedy = way == 2 && INPUT_0.size() == 7;
  sg::request_workspace(is_greedy ? size_t(1) << 60 : way == 0 ? 1 << 20 : 4);
  return sg::Preparation::ready;
};
if (sg::prepare_fastest("racing", 3, PARAMS->carries_over, prepare) != sg::Preparation::ready) FAIL;

#section code

if (KERNEL(dawdle)({1, 1}, PLAN->way == 0 ? 1000000 : 1, PLAN->way, OUTPUT_0.size(),
                   static_cast<float*>(sg::workspace()), OUTPUT_0.as<float>()))
  FAIL;
