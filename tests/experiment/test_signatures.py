import inspect
import typing

import evoproc


def list_public_functions():
    for name in evoproc.__all__:
        exported = getattr(evoproc, name)
        if inspect.isfunction(exported):
            yield exported
        for base in getattr(exported, "__mro__", ()):
            if base.__module__.startswith("evoproc."):
                members = (getattr(member, "fget", member) for member in vars(base).values())
                yield from (
                    member
                    for member in members
                    if inspect.isfunction(member) and not member.__name__.startswith("_")
                )


def test_every_public_function_has_a_signature_and_type_hints():
    failures = []
    for function in list_public_functions():
        try:
            inspect.signature(function)
            typing.get_type_hints(function)
        except NameError as error:
            failures.append(f"{function.__qualname__}: {error}")
    assert failures == []
