"""The PyFlink wrappers of the pipeline's steps, and the job graph."""

import builtins
import sys

# A PyFlink worker replaces `print` with a method of its own. numba cannot be imported unless it
# finds `print` in the module that it says it comes from.
vars(sys.modules[builtins.print.__module__])["print"] = builtins.print
