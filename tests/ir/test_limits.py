"""Past a limit, input is refused at once; up to it, input works. Neither takes much time or memory."""

import gc
import subprocess
import sys
import tracemalloc
import weakref

import pytest

import workbench as wb
from tests.ir.mutations import without_hanging
from workbench import WorkbenchError, parse
from workbench.ir import collector, dense_parser, parser, restore
from workbench.ir.limits import MAX_BLOCKS, MAX_GROWTH, MAX_NESTING, MAX_RANK, MAX_RESULTS


@pytest.fixture(autouse=True)
def no_hang():
    with without_hanging():
        yield


@pytest.fixture
def little_memory():
    tracemalloc.start()
    yield
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100e6


def with_attribute(text):
    return f'"a.b"() {{a = {text}}} : () -> ()'


def aliases(sigil, first, following, count):
    return "\n".join(
        [
            f"{sigil}a0 = {first}",
            *(f"{sigil}a{n + 1} = " + following.replace("$", f"{sigil}a{n}") for n in range(count)),
        ]
    )


def in_graph(lines):
    return f"func.func @f(%x: tensor<i32>) {{ tf_executor.graph {{\n{lines}\n}}\nreturn }}"


TOO_DEEP, TOO_LONG = f"deeper than the limit of {MAX_NESTING}", f"limit of {MAX_GROWTH} times its length"
REFUSED = {
    "doubling attribute aliases": (aliases("#", "1", "[$, $]", 60), TOO_LONG),
    "doubling type aliases": (aliases("!", "i1", "tuple<$, $>", 60), TOO_LONG),
    "attribute aliases that nest": (aliases("#", "1", "[$]", 5000), TOO_DEEP),
    "type aliases that nest": (aliases("!", "i1", "tuple<$>", 5000), TOO_DEEP),
    "islands": ('tf_executor.island wraps "a.b"() ({' * 5000, TOO_DEEP),
    "function attributes": (with_attribute("#tf_type.func<@f, {a = " * 5000), TOO_DEEP),
    "handle types": (with_attribute("tensor<!tf_type.variant<" * 5000), TOO_DEEP),
    "call sites": ('"a.b"() : () -> () loc(' + "callsite(" * 5000, TOO_DEEP),
    "named results": ("%a:1000000, " * 1000 + '%b = "a.b"() : () -> i1', "has 1 results, but 1000000001 are named"),
    "implied results": (in_graph(f"tf_executor._SwitchN %x, %x of {MAX_RESULTS} : tensor<i32>\n" * 99), TOO_LONG),
    "replicated results": (
        f'tf_device.replicate {{n = {MAX_RESULTS}}} {{ %0 = "a.b"() : () -> i1 tf_device.return %0, %0 : i1, i1 }}',
        f"limit of {MAX_RESULTS} results",
    ),
    "blocks": ('"a.b"() ({' + "".join(f"^b{n}:" for n in range(5000)), f"limit of {MAX_BLOCKS} blocks"),
    "rank": (with_attribute(f"dense<1> : tensor<{'1x' * (MAX_RANK + 1)}i8>"), f"at most {MAX_RANK} dimensions"),
    "elements": (with_attribute(f"dense<1> : tensor<{2**40}x{2**40}xi8>"), "2\\^58 elements"),
    "digits of a shape": (with_attribute(f"#tf_type.shape<{'1' * 5000}!>"), "expected a shape"),
    "quotes": (with_attribute('#a.b<"' + '\\"' * 200_000), "never closed"),
    "half a character": (with_attribute('"\ud800"'), "1:15: error: this is half of a surrogate pair"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_is_quick(case, little_memory):
    text, message = REFUSED[case]
    with pytest.raises(WorkbenchError, match=message):
        parse(text)


def test_texts_and_constants_have_a_limit(monkeypatch):
    text = with_attribute(f'dense<"0x{"AB" * 200}"> : tensor<200xi8>')
    monkeypatch.setattr(dense_parser, "MAX_CONSTANT_BYTES", 199)
    with pytest.raises(WorkbenchError, match="constant is over the limit of 199 bytes"):
        parse(text)
    monkeypatch.setattr(parser, "MAX_TEXT_BYTES", 399)
    with pytest.raises(WorkbenchError, match="text is over the limit of 399 bytes"):
        parse(text)


def test_the_deepest_nesting_compiles_and_prints():
    depth = MAX_NESTING - 10
    body = '"tf.IfRegion"(%p) ({\n' * depth + '"tf.PrintV2"(%s) : (tensor<!tf_type.string>) -> ()\n'
    body += (
        '"tf.Yield"() : () -> () }, { "tf.Yield"() : () -> () }) {is_stateless = false} : (tensor<i1>) -> ()\n' * depth
    )
    module = parse(f"func.func @main(%p: tensor<i1>, %s: tensor<!tf_type.string>) {{\n{body}return }}")
    assert parse(restore(module.clone().snapshot()).text(locations=True)).text() == module.text()
    assert "tf.PrintV2" in str(wb.trace(module).last)


@pytest.mark.parametrize(
    "attribute",
    [f'"{"x" * 4_000_000}"', f'dense<"0x{"01" * 2_000_000}02"> : tensor<2000001xi8>', f"#a.b<{'[1], ' * 800_000}2>"],
    ids=["string", "constant", "unknown attribute"],
)
def test_a_line_of_four_megabytes(attribute):
    assert attribute in str(parse(with_attribute(attribute)))


def test_a_splat_of_a_trillion_elements_is_never_expanded(request):
    text = """
    !t = tensor<1000000x1000000xf32>
    func.func @main(%x: !t) -> (!t, tensor<f32>) {
      %ones = "tf.Const"() {value = dense<1.5> : !t} : () -> !t
      %axes = "tf.Const"() {value = dense<[0, 1]> : tensor<2xi32>} : () -> tensor<2xi32>
      %squares = "tf.Mul"(%ones, %ones) : (!t, !t) -> !t
      %y = "tf.AddV2"(%x, %squares) : (!t, !t) -> !t
      %sum = "tf.Sum"(%ones, %axes) : (!t, tensor<2xi32>) -> tensor<f32>
      return %y, %sum : !t, tensor<f32>
    }"""
    wb.trace(parse(text.replace("1000000", "2"))).all_stages  # noqa: B018  (imports are not what is measured)
    request.getfixturevalue("little_memory")
    trace = wb.trace(parse(text))
    assert "1000000x1000000xf32" in str(trace.last)
    assert "f32[1000000,1000000]" in str(trace.all_stages[-1])


def test_modules_that_were_spared_a_scan_are_still_collected(monkeypatch):
    monkeypatch.setattr(collector, "_MOST_UNSCANNED", 100_000)
    text = '%0 = "a.b"() : () -> i1\n' + '"a.b"(%0) : (i1) -> ()\n' * 10_000
    first = weakref.ref(parse(text))
    for _ in range(4):
        parse(text)
    assert first() is None and gc.isenabled()


def test_opt_imports_nothing_heavy():
    script = (
        "import sys, workbench.cli; workbench.cli.main(['opt', '-symbol-dce']); print(*sys.modules, file=sys.stderr)"
    )
    text = with_attribute("dense<0.9> : tensor<f32>")
    ran = subprocess.run([sys.executable, "-c", script], input=text, capture_output=True, text=True, check=True)
    assert "0.899999976" in ran.stdout
    assert {"jax", "ml_dtypes", "google.protobuf", "workbench.api"}.isdisjoint(ran.stderr.split())
