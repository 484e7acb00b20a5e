"""The errors that a user can put right. Commands print them as one message, with no traceback."""

from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from pydantic import BaseModel

Model = TypeVar("Model", bound="BaseModel")


class EcamError(Exception):
    """Bad input or settings. The message names the cause and, where there is one, the fix."""


class ImageError(EcamError):
    """One file cannot be used as a radiograph. The message holds nothing that identifies a patient."""


def checked(model: type[Model], values: object) -> Model:
    """Build settings from the user's values, or say which of them is wrong."""
    from pydantic import ValidationError

    try:
        return model.model_validate(values)
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors()]
        raise EcamError(f"Wrong setting {'; '.join(faults)}.") from error
