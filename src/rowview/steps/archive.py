"""The model file: an uncompressed zip of `manifest.json` and the parts that it refers to."""

import json
import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rowview.compute.files import PathLike, replacing
from rowview.compute.kernels import Array, aligned_zeros
from rowview.errors import MissingExtraError, ModelFileError
from rowview.steps.codec import Decoder, Encoder

FORMAT = "rowview"
VERSION = 1
_MANIFEST = "manifest.json"


def save(step: object, base: type, path: PathLike) -> None:
    """Write `step`, in which every instance of `base` is stored as a step."""
    encoder = Encoder(base)
    manifest = {"format": FORMAT, "version": VERSION, "model": encoder.encode(step)}
    entries = {_MANIFEST: json.dumps(manifest, allow_nan=False).encode()}
    entries |= {f"parts/{i}": part for i, part in enumerate(encoder.parts)}
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, data in entries.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as entry:
                entry.write(memoryview(data))


def load(path: PathLike, base: type, custom: Mapping[str, Any]) -> Any:
    with Path(path).expanduser().open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                size = file.seek(0, 2)
                if sum(entry.file_size for entry in archive.infolist()) > size:
                    raise ValueError("its parts are larger than the file")
                manifest = json.loads(archive.read(_MANIFEST))
                _check_version(manifest, path)
                step = Decoder(base, partial(_read_part, archive), custom).decode(manifest["model"])
                if not isinstance(step, base):
                    raise ValueError("it holds no step")
                return step
        except (ModelFileError, MissingExtraError):
            raise
        except Exception as error:  # damage can surface as almost any error
            raise ModelFileError(
                f"{path} is damaged, or is not a rowview model: {error}"
            ) from error


def _check_version(manifest: dict[str, Any], path: PathLike) -> None:
    if manifest["format"] != FORMAT or manifest["version"] < 1:
        raise ValueError("its manifest is of another format")
    if manifest["version"] > VERSION:
        raise ModelFileError(
            f"{path} has format version {manifest['version']}, and this rowview reads up to "
            f"version {VERSION}. Upgrade rowview."
        )


def _read_part(archive: zipfile.ZipFile, number: int) -> Array:
    info = archive.getinfo(f"parts/{number}")
    data = aligned_zeros(info.file_size, "uint8")
    with archive.open(info) as entry:
        done = 0
        while piece := entry.read(1 << 22):
            data.data[done : done + len(piece)] = piece
            done += len(piece)
    return data
