"""Small functions for each rule of `canonicalize`, with the ops other than constants that it leaves of them.

A function is written as steps: `x : 2xf32` is an argument, `c = 1.0 : f32` a constant, and `r = Mul(x, c) {...} : 2xf32`
an op, whose type is by default that of its first operand. It returns the values whose names begin with `r`.
"""

import re

V, M = "x : 4xf32; y : 4xf32", "x : 2x3xf32; y : 2x3xf32"
INTS = "x : 4xi32; y : 4xi32"
COLUMNS = "x : 2x1xf32; y : 2x1xf32; z : 2x1xf32; s : f32; t : f32; last = 1 : i32"
BATCH = "x : ?x3x2xf32; s = Shape(x) : 3xi32; zero = 0 : 1xi32; one = 1 : 1xi32; back = -1 : 1xi32"
FIRST_SIZE = f"{BATCH}; n = StridedSlice(s, zero, one, one) {{shrink_axis_mask = 1}} : i32"
LIST = "!tf_type.variant<tensor<3xf32>>"
ROWS = f"x : 2x3xf32; i = 1 : i32; e = 3 : 1xi32; l = TensorListFromTensor(x, e) : {LIST}"
MARKS = '{device = "/CPU:0", _note = "kept", other = 1}'

LIKE_TENSORFLOW = {
    f"{V}; r = Add(x, y) {MARKS}": "AddV2",
    f"{V}; c = 0.0 : f32; r = Add(c, x) : 4xf32": "",
    f"{V}; c = -0.0 : f32; r = AddV2(x, c)": "AddV2",
    f"{V}; c = 0.0 : 4xf32; r = Sub(x, c); r2 = Sub(c, x)": "Sub",
    f"{V}; c = 1.0 : 1xf32; r = Mul(x, c); r2 = Div(x, c); r3 = RealDiv(x, c)": "",
    f"{V}; c = 1.0 : 2x1xf32; r = Mul(x, c) : 2x4xf32": "Mul",
    "x : ?xf32; c = 1.0 : 1xf32; r = Mul(x, c)": "Mul",
    f"{V}; c = 0.0 : f32; r = Mul(x, c)": "Mul",
    f"{V}; c = 2.0 : 4xf32; r = Mul(c, x); r2 = AddN(c, x, c, y)": "Mul AddN",
    f"{V}; c = -0.0 : 4xf32; r = AddN(c, x, c); r2 = AddN(y)": "",
    f"{V}; c = 0.0 : f32; d = 1.0 : f32; r = Pow(x, c); r2 = Pow(x, d)": "",
    "x : ?xf32; c = 1.0 : 2x1xf32; m = Pow(x, c) : *xf32; r = Identity(m)": "Pow Identity",
    f"{INTS}; c = 1 : i32; r = Pow(x, c)": "Pow",
    f"{V}; n = Neg(x); r = AddV2(n, y) {MARKS}; r2 = AddV2(y, n); r3 = Sub(y, n)": "Sub Sub AddV2",
    f"{V}; n = Neg(x); m = Neg(y); r = AddV2(n, m)": "Neg Sub",
    f"{V}; n = Neg(x); r = Neg(n); s = Sign(y); r2 = Sign(s)": "Sign",
    f"{V}; s = Sqrt(y); r = Div(x, s) {MARKS}; r2 = RealDiv(x, s); r3 = Xdivy(x, s)": "Rsqrt Mul Rsqrt Mul Rsqrt MulNoNan",
    f"{V}; c = [3.0, -7.0, 0.0, 0.1] : 4xf32; r = RealDiv(x, c) {MARKS}; r2 = Div(x, c)": "Mul Div",
    "x : 4xf64; c = 3.0 : f64; r = RealDiv(x, c)": "RealDiv",
    f"{V}; d = Sub(x, y); r = Square(d)": "SquaredDifference",
    "x : 4xf64; d = Sub(x, x); r = Square(d)": "Sub Square",
    "x : 4xi8; d = Sub(x, x); r = Square(d)": "Sub Square",
    f"{M}; s = Softmax(x); r = Log(s)": "LogSoftmax",
    f"{V}; c = 1.0 : f32; s = AddV2(c, x) : 4xf32; r = Log(s)": "Log1p",
    "x : 4xf64; c = 1.0 : f64; s = AddV2(x, c); r = Log(s)": "AddV2 Log",
    f"{V}; c = 0.0 : f32; r = Maximum(x, c); r2 = Maximum(c, x) : 4xf32": "Relu Maximum",
    f"{V}; six = 6.0 : f32; zero = 0.0 : 4xf32; m = Minimum(x, six); r = Maximum(m, zero)": "Relu6",
    f'{INTS}; c = 0 : i32; r = Maximum(x, c) {{device = "/device:GPU:0"}}': "Maximum",
    f"{V}; r = LeakyRelu(x) {{alpha = 1.0 : f32}}; r2 = LeakyRelu(x)": "LeakyRelu",
    f"{V}; c = 2.0 : f32; d = 0.0 : 4xf32; r = DivNoNan(x, c); r2 = MulNoNan(x, c); r3 = MulNoNan(x, d)": "Div Mul",
    f"{V}; c = [1.0, 0.0, 2.0, 3.0] : 4xf32; r = DivNoNan(x, c)": "DivNoNan",
    f"{M}; none = [] : 0xi32; r = Sum(x, none); r2 = Max(x, none)": "Max",
    f"{V}; e = Equal(x, y) : 4xi1; r = LogicalNot(e); n = NotEqual(x, y) : 4xi1; r2 = LogicalNot(n)": "NotEqual Equal",
    f"{INTS}; a = Less(x, y) : 4xi1; r = LogicalNot(a); b = LessEqual(x, y) : 4xi1; r2 = LogicalNot(b)": "GreaterEqual Greater",
    f"{INTS}; a = Greater(x, y) : 4xi1; r = LogicalNot(a); b = GreaterEqual(x, y) : 4xi1; r2 = LogicalNot(b)": "LessEqual Less",
    f"{V}; r = Equal(x, y) {{incompatible_shape_error = false}} : 4xi1": "Equal",
    "p : 4xi1; no = false : 4xi1; yes = true : 4xi1; r = LogicalAnd(no, p); r2 = LogicalAnd(yes, p)": "LogicalAnd",
    "p : i1; x : f32; y : 2xf32; z : 0xf32; r = ToBool(p); r2 = ToBool(x) : i1; r3 = ToBool(y) : i1; r4 = ToBool(z) : i1": "NotEqual",
    f"{V}; yes = true : i1; r = SelectV2(yes, x, y) : 4xf32": "SelectV2",
    f"{V}; r = Cast(x); h = Cast(y) : 4xbf16; r2 = Cast(h) : 4xf32": "Cast Cast",
    f"{V}; r = Bitcast(x); h = Bitcast(y) : 4x2xi16; r2 = Bitcast(h) : 4xi32": "Bitcast",
    f"{M}; a = 6 : 1xi32; b = [3, 2] : 2xi32; f = Reshape(x, a) : 6xf32; r = Reshape(f, b) {MARKS} : 3x2xf32": "Reshape",
    f"{M}; a = [2, 3] : 2xi32; r = Reshape(x, a); r2 = BroadcastTo(y, a); r3 = Squeeze(x)": "Squeeze",
    f"{BATCH}; r = Reshape(x, s)": "",
    f"{M}; r = EnsureShape(x) {{shape = #tf_type.shape<?x3>}}; r2 = EnsureShape(x) {{shape = #tf_type.shape<*>}}": "EnsureShape",
    f"{M}; p = [1, 0] : 2xi32; q = [0, 1] : 2xi64; t = Transpose(x, p) : 3x2xf32; r = Transpose(t, p) : 2x3xf32; r2 = Transpose(y, q)": "",
    "x : 2x2x2xf32; p = [1, 2, 0] : 3xi32; t = Transpose(x, p); r = Transpose(t, p)": "Transpose Transpose",
    f"{M}; ones = 1 : 2xi32; r = Tile(x, ones)": "",
    f"{M}; z : 2x1xf32; m = [1, 3] : 2xi32; t = Tile(z, m) : 2x3xf32; r = Sub(t, x)": "Sub",
    f"{M}; z : 2x1xf32; m = [1, 3] : 2xi32; t = Tile(z, m) : 2x3xf32; r = Sub(t, x); r2 = Mul(t, y)": "Sub Mul",
    f"{M}; z : 2x1xf32; m = [1, 3] : 2xi32; t = Tile(z, m) : 2x3xf32; r = Sub(t, x); r2 = Exp(t)": "Tile Sub Exp",
    "z : 2x1xf32; m = [1, 3] : 2xi32; t = Tile(z, m) : 2x3xf32; r = Sub(t, z)": "Tile Sub",
    "z : 2x1xf32; m = [1, 3] : 2xi32; t = Tile(z, m) : 2x3xf32; r = Mul(t, t)": "Tile Mul",
    "x : ?x3xf32; z : ?x1xf32; m = [1, 3] : 2xi32; t = Tile(z, m) : ?x3xf32; r = Sub(t, x)": "Tile Sub",
    f"{V}; r = Pack(x) {{axis = 1, _note = 1}} : 4x1xf32": "Reshape",
    f"{M}; a, b = Unpack(x) : 3xf32, 3xf32; r = Pack(a, b) : 2x3xf32": "Unpack Pack",
    f"{M}; a, b = Unpack(x) {MARKS} : 3xf32, 3xf32; r = Neg(a); r2 = Neg(b)": "Neg Unpack",
    f"{M}; a, b = Unpack(x) : 3xf32, 3xf32; r = Neg(b)": "Neg Unpack",
    f"{M}; a, b = Unpack(x) : 3xf32, 3xf32; r = Neg(a); r2 = Exp(b)": "Unpack Neg Exp",
    f"{V}; axis = 0 : i32; a = Neg(x); b = Neg(y); r = Concat(axis, a, b) {MARKS} : 8xf32": "ConcatV2 Neg",
    f"{COLUMNS}; a = Sub(s, x) : 2x1xf32; b = Sub(t, y) : 2x1xf32; r = ConcatV2(a, b, last) {MARKS} : 2x2xf32": "Pack ConcatV2 Sub",
    f"{COLUMNS}; a = RealDiv(x, s); b = RealDiv(y, t); r = ConcatV2(a, z, b, last) : 2x3xf32": "ConcatV2 Pack RealDiv",
    f"{COLUMNS}; a = AddV2(x, s); b = AddV2(y, t); r = ConcatV2(a, z, b, last) : 2x3xf32": "AddV2 AddV2 ConcatV2",
    f"{COLUMNS}; a = Mul(x, s); r = ConcatV2(a, z, last) : 2x2xf32": "Mul ConcatV2",
    f"{M}; r = Shape(x) : 2xi32; r2 = Size(x) : i64; r3 = Rank(x) : i32": "",
    f"{BATCH}; y : 2xf32; r, r2 = ShapeN(x, y) {MARKS} : 3xi32, 1xi32": "Shape",
    f"{BATCH}; y : 2xf32; r, r2, r3 = ShapeN(x, y, x) {MARKS} : 3xi32, 1xi32, 3xi32": "ShapeN",
    f"{BATCH}; r = ShapeN(x) {MARKS} : 3xi32": "Shape",
    f"{BATCH}; r = StridedSlice(s, one, zero, one) {{end_mask = 1}} : 2xi32; r2 = StridedSlice(s, back, zero, back) : 2xi32": "",
    f"{BATCH}; r = StridedSlice(s, back, zero, one) {{shrink_axis_mask = 1}} : i32": "",
    f"{BATCH}; r = StridedSlice(s, zero, back, one) : 2xi32; r2 = Slice(s, one, one) : 1xi32": "Shape StridedSlice Slice",
    f"{FIRST_SIZE}; a = 3 : i32; b = 2 : i32; r = Pack(n, a, b) : 3xi32": "Shape",
    f"{FIRST_SIZE}; a = 3 : i32; b = 2 : i32; r = Pack(n, b, a) : 3xi32": "Shape StridedSlice Pack",
    "s = 300 : 2xi32; c = 2.0 : f32; r = Fill(s, c) : 300x300xf32; r2 = Empty(s) {init = true} : 300x300xf32": "",
    "s = 300 : 2xi32; c = 2 : i32; r = BroadcastTo(c, s) : 300x300xi32": "",
    "s = 300 : 2xi32; c = 2.0 : f32; r = BroadcastTo(c, s) : 300x300xf32": "BroadcastTo",
    "s = 300 : 2xi32; c = true : i1; r = BroadcastTo(c, s) : 300x300xi1": "",
    "c = 2.0 : 300x300xf32; r = Neg(c)": "",
    "m = [1, 3] : 2xi32; c = 2.0 : 30x30xf32; r = Tile(c, m) : 30x90xf32; r2 = Tile(c, m) : ?x?xf32": "Tile",
    "a = 9000 : i32; b = 1 : i32; c = -2 : i32; r = Range(a, b, c) : 4500xi32": "",
    "a = 0.0 : f32; b = 1.95 : f32; c = 0.1 : f32; r = Range(a, b, c) : 20xf32": "",
    f"c = 9.0 : f32; r = Sqrt(c) {MARKS}": "",
    "x : 0x2xf32; r = Exp(x)": "",
    "x : 2x3xf32; r = BatchMatMulV2(x, x) {adj_y = true, grad_x = true} : 2x2xf32; r2 = BatchMatMul(x, x) {adj_x = true} : 3x3xf32": "MatMul MatMul",
    "x : 2x3x3xf32; y : ?x3x3xf32; r = BatchMatMul(x, x) {adj_x = true}; r2 = BatchMatMul(y, y)": "BatchMatMulV2 BatchMatMul",
    f"{M}; b : 3xf32; r = BiasAddV1(x, b)": "BiasAdd",
    f"{M}; i = [1, 0] : 2xi32; r = Gather(x, i) {{validate_indices = true}}": "GatherV2",
    "x : 4x1x1x1xf32; c = 0 : 2x2xi32; r = BatchToSpace(x, c) {block_size = 2} : 1x2x2x1xf32": "BatchToSpaceND",
    "d : 3xf32; m : 3x3xf32; r = MatrixDiag(d) : 3x3xf32; r2 = MatrixSetDiag(m, d)": "MatrixDiagV3 MatrixSetDiagV3",
    "d : 2x3xf32; m : 3x3xf32; k = [0, 1] : 2xi32; r = MatrixSetDiagV2(m, d, k)": "MatrixSetDiagV3",
    f"x : 2x2x2x1xf32; s : 1xf32; r, r2, r3, a, b = FusedBatchNorm(x, s, s, s, s) {MARKS} : 2x2x2x1xf32, 1xf32, 1xf32, 1xf32, 1xf32": "FusedBatchNormV3",
    f"{ROWS}; r = TensorListGetItem(l, i, e) {MARKS} : 3xf32": "GatherV2",
    f"{ROWS}; r = TensorListGetItem(l, i, e) : 3xf32; r2 = TensorListStack(l, e) : 2x3xf32": "TensorListFromTensor TensorListGetItem TensorListStack",
    f"{ROWS}; r = TensorListElementShape(l) : 1xi32": "",
}

TABLE = 't = HashTable() {shared_name = "words", key_dtype = i64, value_dtype = i64} : 2x!tf_type.stringref'
HANDLE = "v : !tf_type.resource<tensor<2xf32>>"

NOT_RUN = {
    f"{HANDLE}; h = Cast(v) : *x!tf_type.resource; r = ReadVariableOp(h) {MARKS} : 2xf32": "ReadVariableOp",
    f"{HANDLE}; r = VariableShape(v) : 1xi32; unused = VarIsInitializedOp(v) : i1": "",
    f"{TABLE}; k : i64; r = LookupTableFind(t, k, k) {MARKS} : i64; r2 = LookupTableSize(t) : i64": "HashTableV2 LookupTableFindV2 HashTableV2 LookupTableSizeV2",
    f"b : 3x4xf32; s : 3xf32; n : i32; t : f32; r = NonMaxSuppressionV3(b, s, n, t, t) {MARKS} : ?xi32": "NonMaxSuppressionV4",
    f"{V}; t : f32; r = QuantizeAndDequantizeV2(x, t, t) {{num_bits = 4}}": "QuantizeAndDequantizeV4",
    'r = Variable() {shape = #tf_type.shape<>, shared_name = "v"} : !tf_type.f32ref': "VariableV2",
    "axis = 0 : i32; a = [1, 2] : 2xi32; b = [1, 3] : 2xi32; r, r2 = ConcatOffset(axis, a, b) : 2xi32, 2xi32": "ConcatOffset",
}
"""Also like TensorFlow, but with inputs, outputs or ops that a run on plain arrays lacks."""

COMPLEX = "x : 2x2xcomplex<f32>; y : 2x2xcomplex<f32>"

WRONG_IN_TENSORFLOW = {
    f"{V}; a = Less(x, y) : 4xi1; r = LogicalNot(a)": "Less LogicalNot",
    f"{V}; a = Abs(y); s = Sqrt(a); r = TruncateDiv(x, s)": "Abs Sqrt TruncateDiv",
    f"{V}; big = 1.0e38 : f32; a = Mul(x, big); r = RealDiv(a, big)": "Mul RealDiv",
    f"{COMPLEX}; d = Sub(x, y); r = Square(d)": "Sub Square",
    f"{COMPLEX}; r = BatchMatMulV2(x, y) {{adj_x = true}}": "BatchMatMulV2",
    "x : ?xf32; c = 0.0 : 2x1xf32; m = Maximum(x, c) : *xf32; r = Identity(m)": "Maximum Identity",
    "x : ?x2xf32; none = [] : 0xi32; zero = 0 : i32; e = GatherV2(x, none, zero); r = ToBool(e) : i1": "GatherV2 ToBool",
    "x : ?xf32; c = 0.0 : f32; m = MulNoNan(x, c) : *xf32; r = Identity(m)": "MulNoNan Identity",
    f"{COLUMNS}; a = Sub(s, x) : 2x1xf32; b = Sub(t, y) : 2x1xf32; r = ConcatV2(a, z, b, last) : 2x3xf32": "Sub Sub ConcatV2",
}
"""TensorFlow's rewrite of each changes its result by more than rounding."""

_STEP = re.compile(
    r"(?P<names>[\w, ]+?)(?: = (?:(?P<op>[A-Z]\w*)\((?P<operands>.*?)\)(?P<attributes> \{.*\})?|(?P<value>.*?)))?(?: : (?P<types>[^{}]*))?"
)


def function(steps, name="main"):
    """Return the MLIR of a function that is written as in the tables."""
    types, arguments, lines = {}, [], []

    def spelled(values):
        return ", ".join(f"%{value}" for value in values), ", ".join(types[value] for value in values)

    for step in map(_STEP.fullmatch, steps.split("; ")):
        names, operands = step["names"].split(", "), re.findall(r"\w+", step["operands"] or "")
        given = [f"tensor<{type_}>" for type_ in step["types"].split(", ")] if step["types"] else [types[operands[0]]]
        types.update(zip(names, given, strict=True))
        (results, result_types), (used, used_types) = spelled(names), spelled(operands)
        if step["op"]:
            lines.append(
                f'{results} = "tf.{step["op"]}"({used}){step["attributes"] or ""} : ({used_types}) -> ({result_types})'
            )
        elif step["value"]:
            lines.append(f'{results} = "tf.Const"() {{value = dense<{step["value"]}> : {given[0]}}} : () -> {given[0]}')
        else:
            arguments.append(f"{results}: {result_types}")
    returned, returned_types = spelled([value for value in types if value.startswith("r")])
    body = "\n".join([*lines, f"return {returned} : {returned_types}"])
    return f"func.func @{name}({', '.join(arguments)}) -> ({returned_types}) {{\n{body}\n}}\n"
