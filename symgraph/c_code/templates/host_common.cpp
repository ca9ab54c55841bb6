%% Parts that a module's translation units share.
% macro includes(vector_functions, headers)
% if vector_functions
#if defined(SG_LIBMVEC) && !defined(__clang__)
extern "C" {  // glibc has these for vectors too, which GCC uses once it is told.
% for type, name, parameters in vector_functions
${type} ${name}(${parameters}) noexcept __attribute__((simd("notinbranch")));
% endfor
}
#endif
% endif
#include "gamma.h"
#include "random.h"
#include "strips.h"
#include "symgraph_module.h"
% for header in headers
#include "${header}"
% endfor
% endmacro

%% Generated kernels for the CPU, each with a name for the tables.
% macro definitions(kernels)
namespace sg::scalar {
% for text in kernels.values()

${text-}
% endfor

}  // namespace sg::scalar

% for name in kernels
void sg_${name}(const void* slots, int64_t first_task, int64_t end_task, int thread) {
  sg::scalar::${name}(slots, first_task, end_task, thread);
}
% endfor
% endmacro

% macro support(splicer)
${splicer.once_per_file("support_code")-}
% for node in splicer.nodes
${node.sections.support_code_apply-}
% endfor
% endmacro

% macro state(splicer)
struct sg_State : sg::StateBase {
% for node in splicer.nodes
  // Node ${node.number}
  struct sg_Plan${node.number} {
${node.sections.support_code_plan}  };
${node.sections.support_code_struct-}
% for hook, body in node.hooks.items()
  int sg_${hook}${node.number}() {
${body}  }
% endfor
% endfor
};
% endmacro
