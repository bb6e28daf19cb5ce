"""Reading a function's signature."""

import functools
import inspect
import sys

if sys.version_info >= (3, 14):
    from annotationlib import Format

    # An annotation may name a class that is defined later, so none is evaluated.
    signature = functools.partial(inspect.signature, annotation_format=Format.STRING)
else:
    signature = inspect.signature
