from workbench.ir import Module, Op, erase_all
from workbench.passes import ModulePass, register_pass


@register_pass("symbol-dce")
class EraseDeadSymbols(ModulePass):
    """Erase the private functions that nothing public refers to, directly or not.

    Before:
        func.func @main() {
          call @used() : () -> ()
          return
        }
        func.func private @used() {
          return
        }
        func.func private @unused() {
          return
        }

    After:
        func.func @main() {
          call @used() : () -> ()
          return
        }
        func.func private @used() {
          return
        }
    """

    def run(self, module: Module) -> None:
        erase_all(dead_symbols(module), "it is private, and nothing public refers to it")


def dead_symbols(module: Module) -> list[Op]:
    unreached = {name: op for name, op in module.body.symbols.items() if _is_private(op)}
    live = [op for op in module.body.ops if not _is_private(op)]
    live += [unreached.pop(name) for name in module.attributes.symbols if name in unreached]
    for holder in live:
        if not unreached:
            break
        for op in (holder, *holder.walk()):
            for name in op.attributes.symbols:
                if name in unreached:
                    live.append(unreached.pop(name))
    return list(unreached.values())


def _is_private(op: Op) -> bool:
    # An entry function is run from outside, whatever its visibility.
    return op.get("sym_visibility") in ("private", "nested") and "tf.entry_function" not in op
