%% Threads along y take a row each, and those along x hold it in registers for all the sweeps.
%% With tallies, each of them is a part, which goes over many rows and sums up their columns.
%% Only the parts that run at once take rows, since a second wave would leave the GPU half idle.
% from "cuda_common.cu" import exchange, finish, head, positions, statements
% set first = row_type ~ "(blockIdx.x) * " ~ rows_per_block ~ " + threadIdx.y"
${head(name, parameters, threads)}  const RowLanes lanes(${lanes});
  const ${along[0][0]} ${along[0][1]} = lanes.own;
% if tallies
  const ${row_type} part = ${first};
  if (part >= ${parts}) return;
% for tally in tallies
  auto ${tally.name} = ${tally.combiner}::identity();
% endfor
  const ${row_type} working = sizes::minimum(${parts}, ${resident} * ${rows_per_block});
  for (${row_type} row = part; part < working && row < ${row_count}; row += working) {
% else
  for (${row_type} row = ${first}; row < ${row_count}; row += gridDim.x * ${rows_per_block}) {
% endif
${positions(row_type, "row", rows, 2)-}
% for sweep in sweeps
${statements(sweep.before + sweep.effects, 2)-}
% for fold in sweep.folds
    ${fold.combiner}::Total ${fold.name} = ${fold.value};
% endfor
${exchange(sweep.folds, spans_warps)-}
% endfor
${finish(closing, "lanes.own == 0", spans_warps)}  }
${statements(tallies | map(attribute="store"), 1)}}
