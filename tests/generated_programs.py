"""Seeded programs in the form that TensorFlow imports: executor graphs, functional control flow, unknown shapes.

They compute on integers, so that stages agree exactly and no rounding can flip a branch.
"""

import itertools
import random

import numpy as np

T = "tensor<*xi32>"
BOOL = "tensor<*xi1>"
STRING = "tensor<*x!tf_type.string>"
HANDLE = "tensor<*x!tf_type.resource>"
VARIABLES = 3
DEEPEST = 2
ONE_CORE_EACH = [
    "num_cores_per_replica = 1 : i64",
    'topology = ""',
    "device_assignment = []",
    'step_marker_location = "STEP_MARK_AT_ENTRY"',
    "use_spmd_for_xla_partitioning = false",
]


class Program:
    """With `replicas`, parts of the program are annotated as TPU computations; with 0, none is."""

    def __init__(self, seed, replicas):
        self.random, self.replicas = random.Random(seed), replicas
        self.numbers = itertools.count()
        self.functions = []
        main = Function(self, values=2, depth=0)
        # The last variable of a TPU computation is mirrored, so it has a copy for each further replica.
        main.copies = [main.argument(HANDLE) for _ in range(replicas - 1)]
        main.statements(3)
        if replicas:
            main.computation()
        main.arithmetic()
        main.statements(2)
        main.finish(main.values[-2:], name="main")
        self.text = "\n".join(self.functions)
        self.inputs = list(np.random.default_rng(seed).integers(-99, 99, (len(main.types), 2), np.int32))


class Function:
    """Takes some values and then every variable."""

    def __init__(self, program, values, depth, on_tpu=False, replicas_agree=True):
        self.program, self.random, self.depth = program, program.random, depth
        self.on_tpu, self.replicas_agree = on_tpu, replicas_agree
        self.types, self.lines, self.copies = {}, [], []
        self.values = [self.argument(T) for _ in range(values)]
        self.variables = [self.argument(HANDLE) for _ in range(VARIABLES)]
        self.result_types = {}
        self.last_effects = {}
        self.cluster = self.pivot = None

    def argument(self, type_):
        name = f"%arg{len(self.types)}"
        self.types[name] = type_
        return name

    def type_list(self, values):
        return ", ".join(self.types.get(value) or self.result_types[value] for value in values)

    def op(self, name, operands=(), results=(T,), attributes=(), effects=()):
        """Add an island, ordered after the last ones that had the same `effects`, and give its results."""
        number = next(self.program.numbers)
        names = [f"%t{number}_{index}" for index in range(len(results))]
        self.result_types |= dict(zip(names, results, strict=True))
        after = sorted({self.last_effects[effect] for effect in effects if effect in self.last_effects})
        self.last_effects |= dict.fromkeys(effects, f"%c{number}")
        if self.cluster:
            attributes = [*attributes, f'_tpu_replicate = "{self.cluster}"']
            after += [self.pivot] if self.pivot and not operands else []
        self.lines.append(
            f"{', '.join([*names, f'%c{number}'])} = tf_executor.island({', '.join(after)}) wraps"
            f' "tf.{name}"({", ".join(operands)}) {{{", ".join(attributes)}}}'
            f" : ({self.type_list(operands)}) -> ({', '.join(results)})"
        )
        return names[0] if len(names) == 1 else names

    def constant(self, value):
        type_ = f"tensor<{''.join(f'{size}x' for size in np.shape(value))}i32>"
        return self.op("Const", results=[type_], attributes=[f"value = dense<{value}> : {type_}"])

    def finish(self, results, name=None):
        symbol = name or f"f{next(self.program.numbers)}"
        arguments = ", ".join(f"{argument}: {type_}" for argument, type_ in self.types.items())
        effects, types = sorted(set(self.last_effects.values())), self.type_list(results)
        returned = ", ".join(f"%out{index}" for index in range(len(results)))
        body = "\n".join(self.lines)
        self.program.functions.append(f"""func.func {"" if name else "private "}@{symbol}({arguments}) -> ({types}) {{
          {returned} = tf_executor.graph {{
            {body}
            tf_executor.fetch {", ".join([*results, *effects])} : {types}{", !tf_executor.control" * len(effects)}
          }}
          return {returned} : {types}
        }}""")
        return f"@{symbol}"

    # Statements

    def statements(self, most):
        kinds = [self.arithmetic] * 2 + [self.read, self.read, self.assign, self.assign, self.scatter, self.on_host]
        if self.depth < DEEPEST:
            kinds += [self.branch, self.case, self.loop, self.loop, self.call]
        if self.on_tpu and self.replicas_agree:
            kinds += [self.sum_over_replicas] * 2
        if self.program.replicas and not self.on_tpu:
            kinds += [self.computation]
        for _ in range(self.random.randint(most // 2, most)):
            self.random.choice(kinds)()

    def mix(self, value):
        """Make `value` matter to what follows."""
        self.values.append(self.op(self.random.choice(["AddV2", "Sub", "BitwiseXor"]), [value, self.values[-1]]))

    def arithmetic(self):
        self.mix(self.op("Mul", [self.random.choice(self.values), self.constant(self.random.randint(0, 3))]))

    def access(self, name, operands=(), results=()):
        index = self.random.randrange(VARIABLES)
        return self.op(name, [self.variables[index], *operands], results, effects=[index])

    def read(self):
        self.mix(self.access("ReadVariableOp", results=[T]))

    def assign(self):
        self.access(self.random.choice(["AssignVariableOp", "AssignAddVariableOp"]), self.values[-1:])

    def scatter(self):
        self.access("ResourceScatterSub", [self.constant([1, 1]), self.values[-1]])

    def on_host(self):
        """Unmarked in a TPU computation, these ops are left to soft placement."""
        is_marked = self.on_tpu and self.random.random() < 0.7
        mark = [f'_xla_outside_compilation = "{next(self.program.numbers)}"'] * is_marked
        text = self.op("AsString", [self.random.choice(self.values)], [STRING], mark)
        self.mix(self.op("StringLength", [text], attributes=mark))

    def sum_over_replicas(self):
        self.mix(self.op("CrossReplicaSum", [self.values[-1], self.constant([list(range(self.program.replicas))])]))

    def callee(self, replicas_agree):
        """Only where every replica takes the same path can they meet in a collective."""
        replicas_agree = not self.on_tpu or (self.replicas_agree and replicas_agree)
        return Function(self.program, 2, self.depth + 1, self.on_tpu, replicas_agree)

    def block(self, replicas_agree=False):
        callee = self.callee(replicas_agree)
        callee.statements(4)
        return callee.finish(callee.values[-1:])

    def invoke(self, name, selector, *attributes):
        operands = [*selector, self.random.choice(self.values), self.values[-1], *self.variables]
        self.mix(self.op(name, operands, attributes=attributes, effects=range(VARIABLES)))

    def choice(self, count):
        total = self.op("Sum", [self.values[-1], self.constant(0)])
        return self.op("FloorMod", [total, self.constant(count)])

    def branch(self):
        is_even = self.op("Equal", [self.choice(2), self.constant(0)], [BOOL])
        self.invoke(
            "If", [is_even], f"then_branch = {self.block()}, else_branch = {self.block()}, is_stateless = false"
        )

    def case(self):
        self.invoke("Case", [self.choice(3)], f"branches = [{self.block()}, {self.block()}], is_stateless = false")

    def call(self):
        attributes = f'f = {self.block(replicas_agree=True)}, config = "", config_proto = "", executor_type = ""'
        for _ in range(self.random.randint(1, 2)):
            self.invoke("StatefulPartitionedCall", [], attributes)

    def loop(self):
        is_counted = self.random.random() < 0.6
        limit = self.constant(self.random.randint(0, 3)) if is_counted else self.choice(3)
        condition = Function(self.program, 2, DEEPEST)
        more = condition.op("Greater", [condition.values[0], condition.constant(0)], [BOOL])
        body = self.callee(is_counted)
        remaining = body.op("Sub", [body.values.pop(0), body.constant(1)])
        body.statements(4)
        carried = [remaining, body.values[-1], *body.variables]
        attributes = [f"cond = {condition.finish([more])}, body = {body.finish(carried)}, is_stateless = false"]
        operands = [limit, self.values[-1], *self.variables]
        self.mix(self.op("While", operands, [T, T, *[HANDLE] * VARIABLES], attributes, range(VARIABLES))[1])

    def computation(self):
        """What `tpu.replicate` makes of some statements."""
        replicas, values, variables = self.program.replicas, self.values, self.variables
        shards = [self.op("AddV2", [values[-1], self.constant(replica)]) for replica in range(replicas)]
        joined = self.op("TPUReplicatedInput", shards)
        if self.copies:
            mirrored = self.op(
                "TPUReplicatedInput", [variables[-1], *self.copies], [HANDLE], ["is_mirrored_variable = true"]
            )
            self.variables = [*variables[:-1], mirrored]
        self.cluster, self.on_tpu = f"cluster{next(self.program.numbers)}", True
        settings = [f"num_replicas = {replicas} : i64", "allow_soft_placement = true", *ONE_CORE_EACH]
        self.op("TPUReplicateMetadata", results=[], attributes=settings, effects=[self.cluster])
        self.pivot = self.last_effects.pop(self.cluster)
        self.values = [self.random.choice(values), self.op("Identity", [joined])]
        self.statements(6)
        result = self.op("Identity", self.values[-1:])
        self.values, self.variables = values, variables
        self.cluster, self.pivot, self.on_tpu = None, None, False
        outputs = self.op("TPUReplicatedOutput", [result], [T] * replicas)
        for output in outputs if replicas > 1 else [outputs]:
            self.mix(output)
