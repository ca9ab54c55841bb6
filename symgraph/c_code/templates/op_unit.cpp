% from "host_common.cpp" import includes, state, support
% from "params.cpp" import params
// Built-in ops that keep no state. Many functions share this unit.
${includes(vector_functions, headers)}
namespace {
${params(splicer, "constexpr")}}

${support(splicer)}
namespace {
${state(splicer)}}

static_assert(sizeof(sg_State) == sizeof(sg::StateBase), "state needs an init_code_struct");
% for node in splicer.nodes

% for hook in node.hooks
int ${name}_${hook}${node.number}(sg::StateBase* base) {
  return sg_State{*base}.sg_${hook}${node.number}();
}
% endfor
void* ${name}_new_plan${node.number}() { return new sg_State::sg_Plan${node.number}(); }
void ${name}_delete_plan${node.number}(void* plan) { sg::destroy<void, sg_State::sg_Plan${node.number}>(plan); }
% endfor
