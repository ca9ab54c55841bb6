%% Parts that the CPU's skeletons share.
%% A kernel is the `work` of a `Job`. Its braces and those of the loop over tasks stay open.
% macro head(name, parameters)
static void ${name}(const void* slots, int64_t first_task, int64_t end_task, int thread) {
% for type, parameter in parameters
% if "*" in type
  ${type} ${parameter} = (${type})((const Slot*)slots)[${loop.index0}].pointer;
% else
  const ${type} ${parameter} = ((const Slot*)slots)[${loop.index0}].integer;
% endif
% endfor
  for (int64_t task = first_task; task < end_task; task++) {
% endmacro

% macro statements(lines, depth)
% for line in lines
${"  " * depth}${line}
% endfor
% endmacro

%% Loops that share one body.
% macro nest(loops, depth)
% for counter, begin, end in loops
${"  " * depth}for (int64_t ${counter} = ${begin}, ${counter}_end = ${end}; ${counter} < ${counter}_end; ${counter}++)
% endfor
% endmacro

%% An innermost loop. Its checks come first and by themselves, so that the rest vectorizes.
% macro innermost(span, checks, lines, depth, vectorize=True)
% set counter, begin, end = span
% for body in (checks, lines) if body
% if vectorize and body is sameas lines
#pragma omp simd
% endif
${"  " * depth}for (int64_t ${counter} = ${begin}; ${counter} < ${end}; ${counter}++) {
${statements(body, depth + 1)}${"  " * depth}}
% endfor
% endmacro
