% from "host_common.cpp" import definitions, includes
// Some of the kernels of one symgraph function.
${includes(vector_functions, [])}
${definitions(kernels)-}
