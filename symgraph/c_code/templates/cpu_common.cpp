%% Parts that the CPU's skeletons share.
% macro head(name, parameters)
static void ${name}(const Slot* slots) {
% for type, parameter in parameters
% if "*" in type
  ${type} ${parameter} = (${type})slots[${loop.index0}].pointer;
% else
  const ${type} ${parameter} = slots[${loop.index0}].integer;
% endif
% endfor
% endmacro

% macro statements(lines, depth)
% for line in lines
${"  " * depth}${line}
% endfor
% endmacro

%% Loops that share one body.
% macro nest(loops, depth)
% for counter, extent in loops
${"  " * depth}for (int64_t ${counter} = 0; ${counter} < ${extent}; ${counter}++)
% endfor
% endmacro

% macro threads(condition, depth)
% if condition and depth
#pragma omp parallel for collapse(${depth}) if (${condition})
% endif
% endmacro

%% The loops along a row. A part of a split reduction takes a share of the outermost.
%% `pragma` goes before the innermost.
% macro along_row(along, parts, pragma)
% for counter, extent in along
% if loop.last and pragma
#pragma omp ${pragma}
% endif
% if loop.first and parts
    for (int64_t ${counter} = begin; ${counter} < end; ${counter}++)
% else
    for (int64_t ${counter} = 0; ${counter} < ${extent}; ${counter}++)
% endif
% endfor
% endmacro

% macro share(along, parts)
% if parts
    const int64_t begin = (${along[0][1]}) * part / (${parts});
    const int64_t end = (${along[0][1]}) * (part + 1) / (${parts});
% endif
% endmacro
