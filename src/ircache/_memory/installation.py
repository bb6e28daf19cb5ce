"""Connecting the in-memory caches to the bindings. All patching of a binding starts here."""

import atexit
import functools
import gc
import os

from .accelerator import IS_ACCELERATED, connect_accelerator
from .hooks.building import wrap_creator
from .hooks.stack import wrap_enter, wrap_exit
from .hooks.threads import local
from .hooks.wrappers import Hooks, Observer, Wrappers
from .scopes.attributes import set_attribute
from .scopes.edits import edit
from .scopes.lifetimes import left, module_made, on_collection, on_exit
from .scopes.lookup import being_edited
from .scopes.scopes import contexts

hooks = Hooks(Observer(module_made, edit, set_attribute, contexts))


def install() -> None:
    """Wrap each binding that is imported, now or later. A second call does nothing.

    It is called when a program first uses a name of the in-memory caches, or unpickles one.
    """
    hooks.install(_connect)


def _connect() -> Wrappers:
    gc.callbacks.append(on_collection)
    atexit.register(on_exit)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_forget_other_threads_edits)
    if IS_ACCELERATED:
        return connect_accelerator()
    return Wrappers(wrap_enter, functools.partial(wrap_exit, on_leave=left), wrap_creator)


def _forget_other_threads_edits() -> None:
    being_edited[:] = local.thread.editing
