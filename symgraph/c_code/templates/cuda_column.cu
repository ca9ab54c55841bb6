%% Threads along x take neighbouring columns, and those along y share each, or one part of it.
%% They start at the end, which the kernel before has left in the cache, and so leave the start there.
% from "cuda_common.cu" import finish, head, looping_sweeps, positions
${head(name, parameters, threads)}  const ColumnLanes<${rows_per_block}, ${lanes}> lanes;
  const ${row_type} tiles = (${row_count} + ${rows_per_block - 1}) / ${rows_per_block};
  for (${row_type} block = blockIdx.x; block < tiles * (${parts or 1}); block += gridDim.x) {
    ${row_type} part = block;
    const ${row_type} row = take_position(part, tiles) * ${rows_per_block} + threadIdx.x;
    const bool exists = row < ${row_count};  // The other threads stay for the barriers.
${positions(row_type, "exists ? row : 0", rows, 2)-}
${looping_sweeps(sweeps, along, element_type, "(exists ? " ~ row_length ~ " : 0)", lanes, parts, lanes > 1, backward=true)-}
${finish(closing, "exists && lanes.own == 0", lanes > 1)}  }
}
