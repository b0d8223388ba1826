"""The PyFlink wrappers of the pipeline's steps, and the job graph."""

# Marks the cause of a failure in a stack trace.
FAULT = "streamfold fault: "
