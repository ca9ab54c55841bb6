%% Threads along y take a row each, or one part of it, and those along x loop over it together.
% from "cuda_common.cu" import finish, head, looping_sweeps, positions
% set outer = ([(row_type, "part", parts)] if parts else []) + rows
% set count = "(" ~ row_count ~ ") * (" ~ parts ~ ")" if parts else row_count
${head(name, parameters, threads)}  const RowLanes lanes(${lanes});
  for (${row_type} row = ${row_type}(blockIdx.x) * ${rows_per_block} + threadIdx.y; row < ${count};
       row += gridDim.x * ${rows_per_block}) {
${positions(row_type, "row", outer, 2)-}
${looping_sweeps(sweeps, along, element_type, row_length, lanes, parts, spans_warps)-}
${finish(closing, "lanes.own == 0", spans_warps)}  }
}
