"""The tables of a COCO JSON file."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, NonNegativeInt, ValidationError

from partwhole.data.readers.masks.pairing import Entry
from partwhole.errors import InputError

# Tools write one id as 7, "7" or 7.0, and not always alike in two tables.
Id = Annotated[str, BeforeValidator(lambda value: str(value).removesuffix(".0"))]


class CocoImage(BaseModel):
    id: Id
    file_name: str
    height: NonNegativeInt | None = None
    width: NonNegativeInt | None = None


class Annotation(BaseModel):
    image_id: Id
    category_id: Id | None = None
    segmentation: Any = None  # checked when it is drawn, which saves a copy of most of the file
    area: float | None = None
    iscrowd: bool | None = None


class Category(BaseModel):
    id: Id
    name: Id = ""


class CocoFile(BaseModel):
    images: list[CocoImage]
    annotations: list[Annotation] = []
    categories: list[Category] | None = None
    info: Any = None


def load_coco(path: Path) -> CocoFile:
    try:
        coco = CocoFile.model_validate(json.loads(path.read_bytes()))
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check it and its permissions.") from error
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}" if first["loc"] else "it is not a JSON object"
        raise InputError(
            f"{path} is not in COCO's format ({problem}); give a file with the lists images and annotations."
        ) from error
    except ValueError as error:
        raise InputError(f"{path} is not JSON ({error}); give a COCO JSON file, or a folder of PNG masks.") from error
    if repeated := [key for key, count in Counter(image.id for image in coco.images).items() if count > 1]:
        raise InputError(f"{path} gives the id {repeated[0]} to several images; give each an id of its own.")
    return coco


def image_entries(coco: CocoFile, path: Path) -> list[Entry]:
    return [Entry(image.file_name, f"'{image.file_name}' (image {image.id} in {path})") for image in coco.images]


def looks_like_coco(path: Path) -> bool:
    """Whether it has the keys of a file of instances. Parsing every JSON file in a folder would take far longer."""
    try:
        content = path.read_bytes()
    except OSError:
        return False
    has_tables = b'"images"' in content and b'"annotations"' in content and b'"file_name"' in content
    return has_tables and (b'"segmentation"' in content or b'"bbox"' in content)
