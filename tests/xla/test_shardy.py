import numpy as np
import pytest

import workbench as wb
from workbench.ir import parse_module
from workbench.protos import decode_sharding
from workbench.runtime.tiles import Tiling
from workbench.xla.export.shardings import sharding_of
from workbench.xla.shardy import for_shardy
from workbench.xla.shardy.tilings import read_sharding

X = np.arange(30, dtype=np.float32).reshape(5, 6)


def program(cores, body, argument="{replicated}", result="{replicated}"):
    return f"""
    !t = tensor<5x6xf32>
    module attributes {{mhlo.num_partitions = {cores} : i32}} {{
      func.func @main(%x: !t {{mhlo.sharding = "{argument}"}}) -> (!t {{mhlo.sharding = "{result}"}}) {{
        {body}
        return %y : !t
      }}
    }}"""


def call(target, operand, types, sharding):
    return (
        f'"stablehlo.custom_call"({operand}) {{call_target_name = "{target}", mhlo.sharding = "{sharding}"}} : {types}'
    )


NEGATE = '%y = "stablehlo.negate"(%x) : (!t) -> !t'


def by_shards(inside):
    rows, tile = "{devices=[2,1]0,1}", "tensor<3x6xf32>"
    return f"""
    %0 = {call("Sharding", "%x", "(!t) -> !t", rows)}
    %1 = {call("SPMDFullToShardShape", "%0", f"(!t) -> {tile}", inside)}
    %2 = "stablehlo.reverse"(%1) {{dimensions = array<i64: 0>}} : ({tile}) -> {tile}
    %3 = {call("Sharding", "%2", f"({tile}) -> {tile}", inside)}
    %y = {call("SPMDShardToFullShape", "%3", f"({tile}) -> !t", rows)}"""


@pytest.mark.parametrize(
    ("cores", "spelled"),
    [
        (4, "{devices=[2,2]0,2,1,3}"),
        (4, "{devices=[4,1]3,0,2,1}"),
        (6, "{devices=[3,2]<=[6]}"),
        (6, "{devices=[1,3,2]<=[6] last_tile_dim_replicate}"),
        (8, "{devices=[2,1,4]<=[2,2,2]T(1,0,2) last_tile_dim_replicate}"),
        (12, "{devices=[6,2]<=[2,6]T(1,0)}"),
    ],
)
def test_each_core_keeps_its_tile(cores, spelled):
    main = for_shardy(parse_module(program(cores, NEGATE, spelled)), cores).entry()
    [notes] = main.argument_attributes
    assert "mhlo.sharding" not in notes
    theirs, ours = (Tiling.of(one).split(X, cores) for one in (decode_sharding(spelled), sharding_of(main, notes)))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("named", "tiled"),
    [
        ("{mesh['i'=2,'j'=2], [{'j', 'i'}, {}]}", "{devices=[4,1]0,2,1,3}"),
        ("{mesh['i'=2,'j'=2], [{'j'}]}", "{devices=[2,2]0,2,1,3 last_tile_dim_replicate}"),
        ("{{mesh[], replicated}, {mesh['i'=2], manual}}", "{{replicated}, {manual}}"),
    ],
)
def test_xla_may_name_the_axes_of_a_mesh(named, tiled):
    assert read_sharding(named) == decode_sharding(tiled)


def test_uneven_tiles_run_without_gspmd(capfd):
    result = wb.trace(wb.parse(program(4, NEGATE, "{devices=[4,1]3,0,2,1}", "{devices=[1,4]<=[4]}"))).run(X)
    np.testing.assert_array_equal(result.outputs[0], -X)
    assert result.devices == ("4 virtual CPU devices",)
    assert "GSPMD" not in capfd.readouterr().err


def test_manual_values_become_manual_computations():
    module = wb.parse(program(2, by_shards("{manual}")))
    assert not list(for_shardy(module, 2).walk("stablehlo.custom_call"))
    np.testing.assert_array_equal(wb.trace(module).run(X).outputs[0], [X[2], X[1], X[0], 0 * X[0], X[4]])


def test_what_is_manual_on_only_some_axes_is_left_to_gspmd():
    module = parse_module(program(2, by_shards("{devices=[1,1,2]0,1 last_tile_dims={manual}}")))
    assert for_shardy(module, 2) is module


def test_open_and_missing_shardings_of_a_signature_are_settled():
    text = """
    sdy.mesh @mesh = <["x"=2]>
    func.func @main(%x: tensor<5x6xf32> {sdy.sharding = #sdy.sharding<@mesh, [{?}, {?}]>}) -> tensor<5x6xf32> {
      %0 = sdy.sharding_constraint %x <@mesh, [{}, {"x"}]> : tensor<5x6xf32>
      %1 = stablehlo.negate %0 : tensor<5x6xf32>
      return %1 : tensor<5x6xf32>
    }"""
    result = wb.trace(wb.parse(text)).run(X)
    np.testing.assert_array_equal(result.outputs[0], -X)
    assert result.devices == ("2 virtual CPU devices",)
