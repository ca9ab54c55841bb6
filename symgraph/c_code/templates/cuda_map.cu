%% A thread for each position. The maps of a bundle take ranges of blocks, one after another.
% from "cuda_common.cu" import head, positions, statements
${head(name, parameters, threads)-}
% if guard
  if (${guard}->id) return;
% endif
  int block = blockIdx.x;
% for map in nests
% set type = map.row_type
% if not loop.first
  if ((block -= ${loop.previtem.blocks}) < 0) return;
% endif
#pragma unroll 1  // It rarely goes round, and copies would only slow the build.
  for (${type} row = ${type}(block) * ${threads} + threadIdx.x; block < ${map.blocks} && row < ${map.row_count};
       row += (${map.blocks}) * ${threads}) {
${positions(type, "row", map.rows, 2)}${statements(map.closing.before + map.closing.effects, 2)}  }
% endfor
}
