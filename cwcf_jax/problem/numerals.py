"""Numbers as people write them: with grouped digits, a currency, a unit or a detection limit."""

import re
from typing import NamedTuple

from cwcf_jax.problem import text

POINT_CURRENCIES = ("$", "£")  # written with a decimal point
_CURRENCY = r"(?:us|ca|c|au|a|nz|r)?[$€£¥₹₩₽₺₪]|usd|eur|gbp|cad|aud|chf|jpy|cny|inr|sek|nok|dkk|pln|czk|kr\.?|kč|zł"
_UNIT = r"(?:[^\W\d_]|[°/×*‰]|(?<= )10[*^])\S{0,15}(?: [^\W\d_]{1,8})?"
_COMMON_UNIT = re.compile(
    r"(?:[kmμnp]?g|lb|oz|[dcmμf]?l|cc|[kcmμn]?m|in|inch|ft|mi|mile|[mμunp]?mol|m?i?u|meq|mmhg|[hk]?pa|bar|psi|[br]pm"
    r"|ppm|mph|[kmg]?hz|°[cf]?|[kmgt]b|k?wh?|m?v|k?cal|[mun]?s|min|h|day|week|month|year)(?:[²³23]|/.+)?"
)
_UNIT_NAMES = {
    **{"usd": "$", "us$": "$", "dollar": "$", "eur": "€", "euro": "€", "gbp": "£", "kr.": "kr", "percent": "%"},
    **{"kgs": "kg", "lbs": "lb", "ug": "μg", "mcg": "μg", "° c": "°c", "° f": "°f", "yr": "year", "yrs": "year"},
    **{"sec": "s", "second": "s", "minute": "min", "hr": "h", "hrs": "h", "hour": "h"},
}
_NUMERAL = re.compile(
    rf"(?P<bound>[<>]=?|[≤≥])? ?(?P<sign>[+-]?) ?(?P<before>{_CURRENCY})? ?(?P<inner_sign>[+-]?) ?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9.,])?)(?P<exponent>e[+-]?[0-9]{1,9})?"
    rf" ?(?P<after>{_CURRENCY}|%|{_UNIT})?"
)
_DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}(?:[{group}' ]\d{{2,3}})*[{group}' ]\d{{3}})(?:[{mark}](\d*))?")
    for mark, group in (".,", ",.")
}
_ACCOUNTING = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (rf"\A({_CURRENCY}) ?--?\Z|\A--? ?({_CURRENCY})\Z", r"0\1\2"),  # $ -
        (rf"(?<=\d)[.,]--?(?= ?(?:{_CURRENCY})?\Z)", ""),  # 12,- €
        (rf"\A({_CURRENCY})? ?\( ?(.+?) ?\) ?({_CURRENCY}|%)?\Z", r"-\1\2\3"),  # $ (5.00)
        (rf"\A(.*\d)-( ?(?:{_CURRENCY}))?\Z", r"-\1\2"),  # 5.00-
    )
]
_LONGEST = 400  # characters


class Numeral(NamedTuple):
    """What a cell says, before its column's conventions are applied."""

    values: dict[str, float]  # under each convention that fits: `1,234` has one for each decimal mark, `n/a` none
    unit: str | None = None  # or currency. With `%`, the values are fractions.
    bound: str | None = None  # `<` or `>`, for a result beyond a detection limit

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.values.values())) > 1

    @property
    def proves(self) -> str | None:
        """The only convention that fits, if only one does."""
        return next(iter(self.values)) if len(self.values) == 1 else None


def parse(cell: str) -> Numeral:
    """Returns the numeral that `cell` is. It has no values if the cell is no number."""
    cell = text.tidy(cell).casefold().replace("\N{EN DASH}", "-").replace("\N{EM DASH}", "-")
    if len(cell) > _LONGEST:
        return Numeral({})
    for pattern, replacement in _ACCOUNTING if "-" in cell or "(" in cell else ():
        cell = pattern.sub(replacement, cell)
    parts = _NUMERAL.fullmatch(cell)
    if not parts or (parts["sign"] and parts["inner_sign"]):
        return Numeral({})
    before, after = _unit(parts["before"]), _unit(parts["after"])
    if before and after and not is_currency(after):  # such as $5k
        return Numeral({})
    values = {}
    for mark, spelling in _DIGITS.items():
        digits = spelling.fullmatch(parts["digits"])
        whole = re.sub(r"\D", "", digits[1]) if digits else ""
        if digits and (not parts["exponent"] or whole == digits[1]):
            exponent = int((parts["exponent"] or "e0")[1:]) - 2 * (after == "%")
            values[mark] = float(f"{parts['sign']}{parts['inner_sign']}{whole}.{digits[2] or 0}e{exponent}")
    numeral = Numeral(values, before or after, parts["bound"] and ("<" if parts["bound"][0] in "<≤" else ">"))
    if numeral.is_ambiguous and "," in parts["digits"] and parts["before"] in POINT_CURRENCIES:
        del values[","]
    return numeral


def is_currency(unit: str | None) -> bool:
    return bool(unit and re.fullmatch(_CURRENCY, unit))


def is_measure(unit: str | None) -> bool:
    """Whether it is a unit such as `kg`, and neither a currency nor the percent sign."""
    return unit not in (None, "%") and not is_currency(unit)


def is_common_unit(unit: str) -> bool:
    """Whether it is a well-known unit, which the end of a code such as `2nd` or `12b` is not."""
    return bool(_COMMON_UNIT.fullmatch(unit))


def _unit(written: str | None) -> str | None:
    if written and len(written) > 3 and written.isalpha():
        written = written.removesuffix("s")
    return _UNIT_NAMES.get(written, written) if written else None
