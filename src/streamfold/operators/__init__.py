"""The PyFlink wrappers of the pipeline's steps, and the job graph."""
