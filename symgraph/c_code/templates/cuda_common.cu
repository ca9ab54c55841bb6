%% Parts that the GPU's skeletons share.
% macro head(name, parameters, threads)
extern "C" __global__ void __launch_bounds__(${threads}) ${name}(
% for type, parameter in parameters
    ${type} ${parameter}${"" if loop.last else ","}
% endfor
) {
% endmacro

% macro statements(lines, depth)
% for line in lines
${"  " * depth}${line}
% endfor
% endmacro

%% The counters of several loops, from one position in all of them.
% macro positions(type, flat, loops, depth)
% if loops | length > 1
${"  " * depth}${type} rest = ${flat};
% endif
% for type, counter, extent in loops | reverse
% set value = "take_position(rest, " ~ extent ~ ")" if not loop.last else flat if loop.first else "rest"
${"  " * depth}const ${type} ${counter} = ${value};
% endfor
% endmacro

%% Gives each lane the folds' totals over all of `lanes`, a RowLanes or a ColumnLanes.
% macro exchange(folds, through_shared)
% for fold in folds
    ${fold.name} = lanes.within_warp<${fold.combiner}>(${fold.name});
% endfor
% if folds and through_shared
% for fold in folds
    __shared__ ${fold.combiner}::Total shared_${fold.name}[lanes.slots];
    lanes.share(shared_${fold.name}, ${fold.name});
% endfor
    lanes.barrier();
% for fold in folds
    ${fold.name} = lanes.across_warps<${fold.combiner}>(shared_${fold.name}, ${fold.name});
% endfor
% endif
% endmacro

%% Lanes loop along the row once for each sweep. A part takes every `parts`-th turn.
% macro looping_sweeps(sweeps, along, type, length, lanes, parts, through_shared, backward=false)
% set first = "part * " ~ lanes ~ " + lanes.own" if parts else "lanes.own"
% set step = "(" ~ parts ~ ") * " ~ lanes if parts else lanes
% for sweep in sweeps
${statements(sweep.before, 2)-}
% for fold in sweep.folds
    auto ${fold.name} = ${fold.combiner}::identity();
% endfor
    for (${type} element = ${first}; element < ${length}; element += ${step}) {
${positions(type, length ~ " - 1 - element" if backward else "element", along, 3)}${statements(sweep.body + sweep.effects, 3)-}
% for fold in sweep.folds
      ${fold.name} = ${fold.combiner}::combine(${fold.name}, ${fold.value});
% endfor
    }
${exchange(sweep.folds, through_shared)-}
% endfor
% endmacro

%% What one lane does for the row. The barrier keeps the next row from the shared totals.
% macro finish(closing, condition, through_shared)
% if closing.effects
    if (${condition}) {
${statements(closing.before + closing.effects, 3)}    }
% endif
% if through_shared
    lanes.barrier();
% endif
% endmacro
