%% Threads along y take a row each, and those along x share it. A map's rows are single elements.
% macro statements(lines, depth)
% for line in lines
${"  " * depth}${line}
% endfor
% endmacro
% macro positions(flat, loops, depth)
% for counter, extent in loops | reverse
% if loop.last
${"  " * depth}const int64_t ${counter} = ${flat};
% else
${"  " * depth}const int64_t ${counter} = take_position(${flat}, ${extent});
% endif
% endfor
% endmacro
extern "C" __global__ void __launch_bounds__(256) ${name}(
% for type, parameter in parameters
    ${type} ${parameter}${"" if loop.last else ","}
% endfor
) {
% if guard
  if (${guard}->id) return;
% endif
  for (int64_t row = int64_t(blockIdx.x) * blockDim.y + threadIdx.y; row < ${row_count};
       row += int64_t(gridDim.x) * blockDim.y) {
    int64_t rest = row;
${positions("rest", ([("part", parts)] if parts else []) + rows, 2)-}
% set lane, lanes = ("threadIdx.x", "blockDim.x") if has_lanes else ("0", "1")
% set first = "part * " ~ lanes ~ " + " ~ lane if parts else lane
% set step = "(" ~ parts ~ ") * " ~ lanes if parts else lanes
% for sweep in sweeps
${statements(sweep.before, 2)-}
% for fold in sweep.folds
    auto ${fold.name} = ${fold.combiner}::identity();
% endfor
    for (int64_t element = ${first}; element < ${row_length}; element += ${step}) {
      int64_t rest = element;
${positions("rest", along, 3)}${statements(sweep.body + sweep.effects, 3)-}
% for fold in sweep.folds
      ${fold.name} = ${fold.combiner}::combine(${fold.name}, ${fold.value});
% endfor
    }
% for fold in sweep.folds if has_lanes
    ${fold.name} = combine_lanes<${fold.combiner}>(${fold.name});
% endfor
% endfor
${statements(closing.before, 2)-}
% for effect in closing.effects
    ${"if (threadIdx.x == 0) " if has_lanes else ""}${effect}
% endfor
  }
}
