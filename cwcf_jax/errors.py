"""The one error that users are meant to see, and the one that they raise."""


class CwcfError(ValueError):
    """Bad input or a failed run. The message is one line that names the cause."""


class Unavailable(Exception):
    """Raised by a `fetch` whose test cannot be had. Nothing is charged, and the policy chooses again."""


def one_line(error: BaseException) -> str:
    """Another library's error, fit to be quoted inside one of ours."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= 200 else text[:199] + "…"


def os_message(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename else one_line(error)


def refuse_newer(what: object, found: int, known: int) -> None:
    if found > known:
        raise CwcfError(f"{what} has format {found}, newer than this release; upgrade cwcf-jax")
