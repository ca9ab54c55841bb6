"""The whole way from a function's graph to its source text."""

from collections.abc import Callable, Collection
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeVar

from symgraph.autodiff import Gradient, expand_gradients
from symgraph.compiler.attention import specialize_attention
from symgraph.compiler.bind_sizes import bind_added_sizes, bind_sizes
from symgraph.compiler.bundle import bundle_maps
from symgraph.compiler.cells import with_cells_fused
from symgraph.compiler.collectives import check_collectives, with_agreement, with_exchanges
from symgraph.compiler.column_sums import with_sums_in_one_pass
from symgraph.compiler.commit import commit_updates
from symgraph.compiler.ctc import specialize_ctc
from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.fuse import fuse
from symgraph.compiler.layout import with_channels_last
from symgraph.compiler.lower import DECOMPOSE, add_copies
from symgraph.compiler.memory import place_buffers
from symgraph.compiler.options import Options, Target
from symgraph.compiler.own_sizes import require_checked_in_each_step
from symgraph.compiler.pooling import specialize_pooling
from symgraph.compiler.precision import with_approximations, with_half_products, with_half_storage
from symgraph.compiler.products import FOLD_BIAS, with_library_alternatives, with_small_products
from symgraph.compiler.program import Program
from symgraph.compiler.split import split_reductions
from symgraph.compiler.user_ops import with_outputs_held
from symgraph.compiler.windows import windows_as_loops
from symgraph.rewrites import Phase, active_rules, rewrite
from symgraph.rewrites.loops import simplify_loops

Stage = TypeVar("Stage", FunctionGraph, Program)

# It is told the name and the result of each pass.
OBSERVER: ContextVar[Callable[[str, Any], None] | None] = ContextVar("observer", default=None)


def _after(name: str, result: Stage) -> Stage:
    if observe := OBSERVER.get():
        observe(name, result)
    return result


def differentiated(written: FunctionGraph, options: Options) -> FunctionGraph:
    """All users' code runs here, so that the cache's key can cover what it does."""
    if written.is_differentiated:
        return written
    graph, rules = _after("bind sizes", bind_sizes(written)), options.users_rules
    stabilizing = [rule for rule in rules if rule.phase is Phase.STABILIZE]
    stabilizing += active_rules([Phase.STABILIZE], options.disable)
    graph = _after("differentiate", graph.with_roots(expand_gradients(graph.roots, stabilizing)))
    if rules:
        roots = expand_gradients(rewrite(graph.roots, rules), stabilizing)  # A rule may use `grad`.
        graph = _after("users' rules", graph.with_roots(roots))
    if rules or written.has_users_ops:
        graph = with_outputs_held(graph)
        if rules or written.has(Gradient):
            graph = bind_added_sizes(graph, written)
        _after("bind users' sizes", graph)
    return replace(graph, is_differentiated=True)


def stabilized(graph: FunctionGraph, options: Options) -> FunctionGraph:
    """The graph that reference mode runs."""
    has_gradients = graph.has(Gradient)
    graph = differentiated(graph, options)
    check_collectives(graph)
    if not has_gradients:  # Those have had it done. Later, constants would fold as written.
        graph = _rewritten(graph, [Phase.STABILIZE], options)
    return _after("stabilize", _rewritten(graph, [Phase.CANONICALIZE, Phase.STABILIZE], options))


def optimized(graph: FunctionGraph, options: Options) -> FunctionGraph:
    graph = stabilized(graph, options)
    canonical = active_rules([Phase.CANONICALIZE], options.disable)
    graph = _after("simplify loops", graph.with_roots(simplify_loops(graph.roots, canonical)))
    return _after("specialize", _rewritten(graph, [Phase.CANONICALIZE, Phase.SPECIALIZE], options))


def scheduled(graph: FunctionGraph, options: Options, target: Target) -> Program:
    graph = optimized(graph, options)
    # Before all that depends on the kind of GPU, so that each rank fills them alike.
    graph = _after("fill buckets", with_exchanges(graph, target))
    graph = _after("specialize attention", specialize_attention(graph, options, target))
    graph = _after("specialize CTC", specialize_ctc(graph, options, target))
    rules = [*active_rules([Phase.CANONICALIZE], options.disable), DECOMPOSE]
    graph = _after("decompose", graph.with_roots(rewrite(graph.roots, rules)))
    if target.is_gpu:
        graph = _after("arrange for the GPU", _arranged_for_gpu(graph, options))
    graph = _after("choose precision", _in_precision(graph, options, target))
    graph = _after("specialize pooling", specialize_pooling(graph, target))
    graph = _after("split reductions", split_reductions(graph, target))
    graph = _after("add copies", add_copies(graph, target, options))
    program = _after("fuse", fuse(graph, target))
    program = _after("add library alternatives", with_library_alternatives(program))
    program = _after("commit updates", commit_updates(program))
    program = _after("add the ranks' agreement", with_agreement(program))
    if target.is_gpu:
        program = _after("bundle maps", bundle_maps(program))
    return _after("place buffers", place_buffers(program))


def _arranged_for_gpu(graph: FunctionGraph, options: Options) -> FunctionGraph:
    before = graph
    if options.kernels != "library":
        graph = windows_as_loops(graph)
    if options.allows_tf32:
        graph = with_channels_last(graph, options.precision)
    if options.kernels != "library" and options.allows_tf32:
        # A product that turned out large would miss bfloat16.
        graph = with_small_products(with_cells_fused(graph), open_too=options.precision == "tf32")
    return _tidied(graph, before, options)


def _in_precision(graph: FunctionGraph, options: Options, target: Target) -> FunctionGraph:
    graph = _tidied(with_half_products(graph, options, target), graph, options)
    if options.precision == "bfloat16":
        graph = _tidied(with_half_storage(with_sums_in_one_pass(graph)), graph, options)
        if target.is_gpu:
            graph = with_approximations(graph.with_roots(rewrite(graph.roots, [FOLD_BIAS])))
    return graph


def _tidied(graph: FunctionGraph, before: FunctionGraph, options: Options) -> FunctionGraph:
    is_unchanged = all(new is old for new, old in zip(graph.roots, before.roots, strict=True))
    return graph if is_unchanged else _rewritten(graph, [Phase.CANONICALIZE], options)


def _rewritten(graph: FunctionGraph, phases: Collection[Phase], options: Options) -> FunctionGraph:
    graph = graph.with_roots(rewrite(graph.roots, active_rules(phases, options.disable)))
    require_checked_in_each_step(graph)
    return graph
