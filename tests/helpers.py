"""What many tests need."""

from workbench import parse
from workbench.passes import expand, run_pass


def transformed(text, pipeline):
    """The module that `pipeline` makes of `text`."""
    module = parse(text)
    for step in expand(pipeline):
        run_pass(step.pass_, module)
    return module


def assert_becomes(before, pipeline, after):
    """Value names and spelling do not matter: both sides are printed."""
    assert _printed(transformed(before, pipeline)) == _printed(parse(after))


def assert_unchanged(text, pipeline):
    assert_becomes(text, pipeline, text)


def names(scope):
    """The names of the ops in a block or an op, in order."""
    return [op.name for op in scope.walk()]


def only(scope, name):
    """The one op of that name in a block or an op."""
    [op] = scope.walk(name)
    return op


def _printed(module):
    # An island prints as `wraps` only if its locations agree, which no expected text can foresee.
    for op in module.walk():
        op.location = module.location
    return str(module)
