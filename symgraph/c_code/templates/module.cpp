% from "host_common.cpp" import definitions, includes, state, support
% from "params.cpp" import params
// The main file of one symgraph function's host code.
${includes(vector_functions, headers)-}
% if own_kernels

${definitions(own_kernels)-}
% endif

% for name in other_kernels
void sg_${name}(const void*, int64_t, int64_t, int);
% endfor
% for declaration in declarations
${declaration}
% endfor

static int sg_evaluate(int stage, const sg_array* arguments, const int64_t* measured,
                       int64_t* table, int* origin) try {
% for lines in evaluation
% for line in lines
  ${line}
% endfor
  ${"" if loop.last else "if (stage == " ~ loop.index0 ~ ") "}return 0;
% endfor
} catch (sg::Size::Overflow) {
  return sg::error(sg::ValueError, "an array is too big: its size does not fit in 64 bits");
}

${params(splicer, "static constexpr")-}
${support(splicer)-}

// Runs once, when the module is first opened.
static int sg_load() {
  static bool is_loaded = false;
  if (is_loaded) return 0;
#define FAIL return 1
  {
${splicer.once_per_file("init_code")}  }
#undef FAIL
% for node in splicer.nodes if node.sections.init_code_apply
  {
${node.sections.init_code_apply}  }
% endfor
  is_loaded = true;
  return 0;
}

${state(splicer)}
% for step in steps
% if step.kind == "launch"
static constexpr sg::Launch sg_launch${loop.index0} = {
    ${"nullptr" if is_gpu else "sg_" ~ step.name}, ${step.label}, {${step.grid}},
    {<% for kind, index in step.parameters %>{sg::Parameter::${kind}, ${index}}, <% endfor %>}};
% elif step.kind == "loop"
static constexpr sg::Loop sg_loop${loop.index0} = {
    ${step.body}, ${step.settling}, ${step.length}, ${step.limit}, ${step.reverse}, ${step.stops},
    {<% for pair in step.carries %>{${pair | join(", ")}}, <% endfor %>}};
% else
static constexpr sg::OpCall sg_call${loop.index0} = {
    ${step.code.functions | join(", ")}, ${step.code.params},
    ${step.origin}, ${step.capturable}, ${step.only_launches}, ${step.inputs},
    {<% for buffer, shape in step.operands %>{${buffer}, {${shape}}}, <% endfor %>}, {${step.sizes}}};
% endif
% endfor

extern "C" __attribute__((visibility("default"))) constexpr sg::Program sg_program = {
    ${is_gpu | int}, ${can_fault}, &sg::services, sg_load,
    sg::create<sg::StateBase, sg_State>, sg::destroy<sg::StateBase, sg_State>, sg_evaluate,
    {${sizes | join(", ")}},
    {<% for argument in arguments %>{${argument | join(", ")}}, <% endfor %>},
    {${state_buffers | join(", ")}},
    {<% for buffer, shape in results %>{${buffer}, {${shape}}}, <% endfor %>},
    {
% for buffer in buffers
% set at = buffer.placement
        {sg::Place::${at.place.name}, ${at.index}, ${buffer.bytes}, ${at.stage}, ${at.first_step}, ${at.last_step}},
% endfor
    },
    {
% for step in steps
% set own = "&sg_" ~ step.kind ~ loop.index0
        {<% for kind in ["launch", "call", "loop"] %>${own if kind == step.kind else "nullptr"}, <% endfor %>
         ${step.label}, {${step.origins | join(", ")}}, {${step.reads | join(", ")}}, {${step.writes | join(", ")}},
         {${step.after | join(", ")}}},
% endfor
    },
    {
% for stage in stages
        {${stage.steps}, {${stage.key}}, {<% for measure in stage.measures %>{${measure | join(", ")}}, <% endfor %>}},
% endfor
    },
    {<% for fault in faults %>{${fault | join(", ")}}, <% endfor %>},
};
