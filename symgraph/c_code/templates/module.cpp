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
extern "C" __attribute__((visibility("default"))) constexpr sg::Module sg_module = {
    ${is_gpu | int}, ${can_fault | int}, &sg::services, sg_load,
    sg::create<sg::StateBase, sg_State>, sg::destroy<sg::StateBase, sg_State>, sg_evaluate,
    {
% for name, text in names.items()
        {${text}, ${"sg_" ~ name if name in host_kernels else "nullptr"}},
% endfor
    },
    {
% for entry in entry_points
        {${entry.functions | join(", ")}, ${entry.params}},
% endfor
    },
    {<% for kind, text in messages %>{${kind}, ${text}}, <% endfor %>},
    R"tables(
% for name, rows in tables.items()
${name} [
${rows}]
% endfor
)tables"};
