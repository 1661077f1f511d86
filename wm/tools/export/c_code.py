"""A torch module as C statements, so that no network is written a second time.

Every number that depends on the inputs is a float in one array, `v`; a truth value is 0 or 1. What
does not depend on them is worked out here. An operation that only rearranges numbers costs nothing:
it is applied to their places in `v`.
"""

import math
import operator
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves, tree_map_only

_REARRANGING = {
    *("alias", "cat", "clone", "expand", "permute", "select", "slice"),
    *("split_with_sizes", "squeeze", "unsqueeze"),
}
_ELEMENTWISE = {
    "abs": "fabsf({self})",
    "add": "{self} + {alpha} * {other}",
    "bitwise_and": "{self} != 0 && {other} != 0",
    "bitwise_not": "{self} == 0",
    "bitwise_or": "{self} != 0 || {other} != 0",
    "clamp": "{self} < {min} ? {min} : {self} > {max} ? {max} : {self}",
    "cos": "cosf({self})",
    "div": "{self} / {other}",
    "eq": "{self} == {other}",
    "exp": "expf({self})",
    "floor": "floorf({self})",
    "ge": "{self} >= {other}",
    "gt": "{self} > {other}",
    "hardtanh": "{self} < {min_val} ? {min_val} : {self} > {max_val} ? {max_val} : {self}",
    "le": "{self} <= {other}",
    "logical_not": "{self} == 0",
    "lt": "{self} < {other}",
    "mul": "{self} * {other}",
    "neg": "-{self}",
    "pow": "powf({self}, {exponent})",
    "relu": "{self} < 0 ? 0 : {self}",
    "round": "nearbyintf({self})",
    "rsqrt": "1 / sqrtf({self})",
    "sigmoid": "1 / (1 + expf(-{self}))",
    "sin": "sinf({self})",
    "sqrt": "sqrtf({self})",
    "sub": "{self} - {alpha} * {other}",
    "tanh": "tanhf({self})",
    "where": "{condition} != 0 ? {self} : {other}",
}
"""By the names of ATen's core operators, and those of their arguments."""
_NO_BOUND = {"min": -math.inf, "max": math.inf}
_IN_A_LINE = 8

Reader = Callable[[str], str]
"""From an index into a flattened tensor to that number, both as C."""


class Untranslatable(Exception):
    """Its argument is an operator's name."""


@dataclass(frozen=True)
class Variable:
    """A tensor that depends on the inputs."""

    places: Tensor
    """Of its numbers in `v`."""


def _literal(number: float) -> str:
    if math.isfinite(number):
        return f"{number:.8e}f"
    return {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}[str(number)]


def _rearranged(tensor: Any, how: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(tensor, Variable):
        return Variable(how(tensor.places))
    return how(torch.as_tensor(tensor))


def _shape(tensor: Any) -> torch.Size:
    return (tensor.places if isinstance(tensor, Variable) else tensor).shape


class Program:
    """Statements, the constant tables that they read, and the length of `v`."""

    def __init__(self) -> None:
        self.statements: list[str] = []
        self.tables: list[str] = []
        self.length = 0

    def variable(self, shape: Sequence[int]) -> Variable:
        first, self.length = self.length, self.length + math.prod(shape)
        return Variable(torch.arange(first, self.length).view(*shape))

    def reader(self, tensor: Any) -> Reader:
        if isinstance(tensor, Variable):
            places = tensor.places.flatten()
            if places.diff().unique().numel() > 1:
                table = self._table("long", list(map(str, places.tolist())))
                return lambda index: f"v[{table}[{index}]]"
            first, stride = int(places[0]), int(places[:2].diff().sum())
            return lambda index: f"v[{first} + {stride}L * ({index})]"
        literals = list(map(_literal, tensor.flatten().float().tolist()))
        if len(set(literals)) == 1:
            return lambda _: f"({literals[0]})"
        table = self._table("float", literals)
        return lambda index: f"{table}[{index}]"

    def _table(self, kind: str, literals: list[str]) -> str:
        name, starts = f"wm_table_{len(self.tables)}", range(0, len(literals), _IN_A_LINE)
        lines = "".join(f"    {', '.join(literals[n : n + _IN_A_LINE])},\n" for n in starts)
        self.tables.append(f"static const {kind} {name}[] = {{\n{lines}}};")
        return name

    def computed(self, shape: Sequence[int], body: str) -> Variable:
        """`body` sets `x` to the number `i` of the new tensor. It may count with `k`."""
        first, count = self.length, math.prod(shape)
        self.statements.append(f"for (i = 0; i < {count}; i++) {{ {body} v[{first} + i] = x; }}")
        return self.variable(shape)

    def elementwise(self, formula: str, shape: Sequence[int], /, **operands: Any) -> Variable:
        if not math.prod(shape):
            return self.variable(shape)
        spread = {name: _rearranged(x, lambda x: x.expand(*shape)) for name, x in operands.items()}
        numbers = {name: self.reader(x)("i") for name, x in spread.items()}
        return self.computed(shape, f"x = {formula.format_map(numbers)};")

    def product(self, left: Any, right: Any) -> Variable:
        """`[..., M, K]` times `[..., K, N]`."""
        (*batch, rows, inner), columns = _shape(left), _shape(right)[-1]
        if not inner:
            return self.elementwise("0", (*batch, rows, columns))
        row, column = f"i / {columns}", f"i / {rows * columns} * {columns} + i % {columns}"
        a = self.reader(left)(f"{row} * {inner} + k")
        b = self.reader(_rearranged(right, lambda x: x.mT))(f"({column}) * {inner} + k")
        body = f"x = 0; for (k = 0; k < {inner}; k++) x += {a} * {b};"
        return self.computed((*batch, rows, columns), body)

    def along(self, tensor: Variable, axis: int) -> tuple[Reader, int]:
        """A reader of the line `i` along an axis, and that line's length."""
        length, read = (
            tensor.places.shape[axis],
            self.reader(Variable(tensor.places.movedim(axis, -1))),
        )
        return lambda index: read(f"i * {length} + {index}"), length


class _Translator(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, program: Program) -> None:
        super().__init__(module)
        self.program, self.extra_traceback = program, False

    def run_node(self, node: fx.Node) -> Any:
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        varies = any(isinstance(x, Variable) for x in tree_leaves((args, kwargs)))
        if node.op != "call_function" or node.target is operator.getitem or not varies:
            return super().run_node(node)
        operation: Any = node.target
        name, result = operation.overloadpacket.__name__, node.meta["val"]
        if name in _REARRANGING:
            places = tree_map_only((Tensor, Variable), self._places, args)
            return tree_map_only(Tensor, Variable, operation(*places, **kwargs))
        arguments = operation._schema.arguments
        given = {argument.name: argument.default_value for argument in arguments} | kwargs
        given |= {argument.name: x for argument, x in zip(arguments, args, strict=False)}
        return self._translated(name, given, result)

    def _places(self, tensor: Tensor | Variable) -> Tensor:
        """A constant that is joined to a variable needs places too."""
        if isinstance(tensor, Tensor):
            tensor = self.program.elementwise("{value}", tensor.shape, value=tensor)
        return tensor.places

    def _translated(self, name: str, given: dict[str, Any], result: Any) -> Any:
        """`result` has the shape and the type of what the operation gives."""
        program, own = self.program, given.get("self")
        if name in _ELEMENTWISE and not (given.get("rounding_mode") or given.get("decimals")):
            formula = _ELEMENTWISE[name]
            operands = {k: x for k, x in given.items() if f"{{{k}}}" in formula}
            operands |= {k: _NO_BOUND[k] for k, x in operands.items() if x is None}
            return program.elementwise(formula, result.shape, **operands)
        match name, given:
            case "view", _:
                return Variable(given["self"].places.reshape(result.shape))
            case "_to_copy", _:
                whole = "{value} != 0" if result.dtype == torch.bool else "truncf({value})"
                floating = result.dtype.is_floating_point
                return own if floating else program.elementwise(whole, result.shape, value=own)
            case "full_like", {"fill_value": value}:
                return torch.full(result.shape, value, dtype=result.dtype)
            case "mm" | "bmm", {"mat2": right}:
                return program.product(own, right)
            case "addmm", {"mat1": left, "mat2": right, "alpha": 1, "beta": 1}:
                product = program.product(left, right)
                return program.elementwise("{a} + {b}", result.shape, a=product, b=own)
            case "any", {"dim": int(axis)}:
                read, length = program.along(given["self"], axis)
                body = f"x = 0; for (k = 0; k < {length}; k++) if ({read('k')} != 0) x = 1;"
                return program.computed(result.shape, body)
            case "mean", {"dim": [_, *_] as axes}:
                last = list(range(-len(axes), 0))
                lines = given["self"].places.movedim(list(axes), last).flatten(last[0])
                read, length = program.along(Variable(lines), -1)
                body = f"x = 0; for (k = 0; k < {length}; k++) x += {read('k')}; x /= {length};"
                return program.computed(result.shape, body)
            case "max", {"dim": int(axis)}:
                read, length = program.along(given["self"], axis)
                best = read("(long) x")
                body = f"x = 0; for (k = 1; k < {length}; k++) if ({read('k')} > {best}) x = k;"
                shape = result[0].shape
                return program.computed(shape, f"{body} x = {best};"), program.computed(shape, body)
            case "index", {"indices": [*axes, Tensor(ndim=1) as last]} if set(axes) <= {None}:
                return _rearranged(own, lambda x: x.index_select(len(axes), last))
            case "index", {"indices": [Variable() as rows]}:
                count, width = _shape(own)[0], math.prod(_shape(own)[1:])
                row = program.reader(rows)(f"i / {width}")
                number = program.reader(own)(f"k * {width} + i % {width}")
                body = f"x = {row}; k = x >= 0 && x < {count} ? (long) x : 0; x = {number};"
                return program.computed(result.shape, body)
        raise Untranslatable(name)


def translate(
    module: nn.Module, examples: tuple[Tensor, ...], program: Program, inputs: list[Variable]
) -> list[Any]:
    """Add one call to the program, and return its outputs. `examples` have the inputs' shapes."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        core: Any = torch.export.default_decompositions().materialize()
        traced = make_fx(torch.func.functionalize(module), core)(*examples)
        return list(_Translator(traced, program).run(*inputs, enable_io_processing=False))
