"""Connecting the scopes to the bindings and to the interpreter."""

import atexit
import gc
import os

from .._base import local
from .._mlir import Hooks, Observer, Wrappers
from .attributes import set_attribute
from .edits import edit
from .lifetimes import module_made, on_collection, on_exit
from .lookup import being_edited
from .scopes import contexts

hooks = Hooks(Observer(module_made, edit, set_attribute, contexts))


def install(wrappers: Wrappers) -> None:
    hooks.install(wrappers)
    gc.callbacks.append(on_collection)
    atexit.register(on_exit)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_forget_other_threads_edits)


def _forget_other_threads_edits() -> None:
    being_edited[:] = local.thread.editing
