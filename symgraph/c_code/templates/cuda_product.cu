%% A block multiplies one tile of each product, and each thread goes on with four of its entries.
%% What they need besides is loaded first, so that it has arrived by then.
%% Asking for only one block on each processor keeps the compiler from delaying loads.
% from "cuda_common.cu" import head, statements
${head(name, parameters, threads ~ ", 1")}  using Tile = ProductTile<${share | join(", ")}, ${threads // 32}>;
  const Tile tile(${shape | join(", ")});
  const int ${counters[0]} = tile.row, ${counters[1]} = tile.quad;
${statements(opening, 1)}  __shared__ Tile::Shares shares[${products | length}];
% for product in products
  tile.multiply<${product.steps_in_flight}>(${product.left}, ${product.right}, shares[${loop.index0}]);
% endfor
  __syncthreads();
  if (!tile.exists) return;
% for product in products
  const Vector<float, 4> product${loop.index0} = tile.entries(shares[${loop.index0}], ${product.depth});
% endfor
${statements(ending, 1)}}
