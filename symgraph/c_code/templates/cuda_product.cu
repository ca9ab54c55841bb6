%% A block multiplies one tile, and each thread goes on with four of its entries. What they need
%% besides is loaded first, so that it has arrived by then. `together` blocks share a processor, and the
%% compiler may use all its registers, rather than delay loads to save some.
% from "cuda_common.cu" import head, statements
${head(name, parameters, threads ~ ", " ~ together)}  const ProductTile<${factors[0].type}, ${factors[1].type}, ${threads // 32}, ${steps_in_flight}> tile(
      ${factors[0].value}, ${factors[1].value});
  const int ${counters[0]} = tile.row, ${counters[1]} = tile.quad;
${statements(opening, 1)}  const Vector<float, 4> entries = tile.multiply();
  if (!tile.exists) return;
${statements(ending, 1)}}
