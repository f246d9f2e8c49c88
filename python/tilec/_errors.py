class Error(Exception):
    """A fault in a Tile program or in what it was given."""

    __module__ = "tilec"


class CompileError(Error):
    """The compiler refused a program. The text has all its diagnostics."""

    __module__ = "tilec"


class LaunchError(Error):
    """The arguments do not suit the kernel, a `require` or `assert` failed, or the device did."""

    __module__ = "tilec"


class CompileWarning(UserWarning):
    """The compiler's warnings, and tuning results that could not be used."""

    __module__ = "tilec"
