"""The exceptions, which carry the C library's messages."""


class Error(RuntimeError):
    """Any failure of Brazen's."""


class InputError(Error, ValueError):
    """An argument, a tensor, a file or a model is wrong."""


class ModelError(InputError):
    """A model contradicts itself or the shapes given."""


class UnsupportedError(Error):
    """The model is valid, but Brazen or this engine cannot run it."""


class MismatchError(Error):
    """A compiled module's results are not those of the module that it came from."""


def make_error(status: int, message: str) -> Error:
    """`status` is a brazen_status."""
    if status <= 3:
        return ModelError(message) if status == 3 else InputError(message)
    return UnsupportedError(message) if status <= 5 else Error(message)
