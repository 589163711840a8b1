"""The ops with which the host compiles and runs a device program."""

COMPILE = "tf._TPUCompileMlir"
ASSERT_COMPILED = "tf.TPUCompileSucceededAssert"
COMPILATION_RESULT = "tf.TPUCompilationResult"
EXECUTE = "tf.TPUExecute"
EXECUTE_AND_UPDATE = "tf.TPUExecuteAndUpdateVariables"
