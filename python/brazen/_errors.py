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


_BY_STATUS: dict[int, type[Error]] = {
    1: InputError,  # BRAZEN_BAD_ARGUMENT
    2: InputError,  # BRAZEN_BAD_FILE
    3: ModelError,  # BRAZEN_BAD_MODEL
    4: UnsupportedError,  # BRAZEN_UNSUPPORTED
    5: UnsupportedError,  # BRAZEN_NO_PLAN
    10: InputError,  # BRAZEN_NEEDS_SHAPES
}


def make_error(status: int, message: str) -> Error:
    return _BY_STATUS.get(status, Error)(message)
