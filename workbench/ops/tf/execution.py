"""Compiling and launching device programs. The runtime carries these out itself."""

from workbench.dialects.tf.execution import ASSERT_COMPILED, COMPILATION_RESULT, COMPILE, EXECUTE, EXECUTE_AND_UPDATE
from workbench.ops.definition import define
from workbench.ops.interfaces import Executes, MustExecute, Stateful

define(
    COMPILE,
    ASSERT_COMPILED,
    COMPILATION_RESULT,
    "tf._XlaCompileMlirPlaceholderProgramKey",
    "tf._InternalTestMustExecuteTrait_",
    traits=[MustExecute()],
)
define(EXECUTE, EXECUTE_AND_UPDATE, traits=[Executes(), Stateful("TPU")])
define("tf.XlaLaunch", traits=[Stateful("XLA launch")])
define("tf._XlaRun", traits=[Stateful("XLA run")])
define("tf.GlobalIterId", traits=[Stateful("iteration", instance=lambda op: None)])
define("tf.RecordEventMetricForTensor", traits=[Stateful("event metrics")])
define("tf.WriteTrainingPredictions", traits=[Stateful("predictions")])
