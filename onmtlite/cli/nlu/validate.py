"""`onmtlite nlu validate`."""

import logging
import sys
from logging.handlers import BufferingHandler

from pydantic import Field

from onmtlite.cli.nlu.shared import DATA_ALIASES, DataFlags, DomainFlags
from onmtlite.errors import UserError
from onmtlite.nlu import consistency, load_data
from onmtlite.nlu.formats.domain import load_domain

logger = logging.getLogger(__name__)

ALIASES = {"d": "domain", **DATA_ALIASES}


class Flags(DomainFlags, DataFlags):
    """Validation."""

    fail_on_warnings: bool = Field(False, description="Exit with 1 after warnings too.")


def run(flags: Flags) -> None:
    library, warnings = logging.getLogger("onmtlite.nlu"), BufferingHandler(sys.maxsize)
    warnings.setLevel(logging.WARNING)
    library.addHandler(warnings)
    try:
        errors = _errors(flags)
    finally:
        library.removeHandler(warnings)
    for error in errors:
        logger.error("%s", error)
    tally = f"Errors: {len(errors)}. Warnings: {len(warnings.buffer)}."
    if errors or (flags.fail_on_warnings and warnings.buffer):
        raise UserError(f"The data is not valid. {tally}")
    logger.info("The data is valid. %s", tally)


def _errors(flags: Flags) -> list[str]:
    data = load_data(flags.nlu, flags.encoding)
    errors = list(consistency.conflicts(data))
    if path := flags.domain_path():
        domain = load_domain(path)
        data = domain.added_to(data)
        errors += consistency.undeclared(data, domain)
        consistency.warn_of_unused(data, domain)
    data.print_stats()
    data.validate()
    return errors
